//! A function's arguments and results by name, as `record --arg` asks for them.

use ichno_capture::machine::{self, Convention};
use ichno_capture::{Kind, LocationExpression, Output};

use crate::dwarf::{Format, Object, Scope, Variable};
use crate::{Binary, ValueError};

/// The highest N of `argN`.
const MAX_ARGUMENT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedValue {
    pub name: String,
    /// The output holds at the first instruction after the return, and not at the entry.
    pub at_return: bool,
    pub output: Output,
    pub format: Format,
}

#[derive(Clone, Debug, Default)]
pub struct FunctionValues {
    /// A [`Format::CountedText`] value is followed by its length, which is named `NAME_length`.
    pub captured: Vec<NamedValue>,
    /// What the name stands for but no probe can capture, by name.
    pub skipped: Vec<(String, ValueError)>,
}

#[derive(Debug, PartialEq, Eq)]
enum Step<'a> {
    Member(&'a str),
    Element(i64),
}

/// Finds what `name` stands for in the function whose entry is at `address`.
///
/// | `name` | stands for |
/// | --- | --- |
/// | `size`, `request->size`, `point.x`, `items[2]` | a parameter or a Go result, or a part of one |
/// | `return`, `return->size` | the result; Go's later ones are `return2` and so on |
/// | `arg1` | the first integer argument by the calling convention, unless a parameter has this name |
/// | `*` | all parameters and results |
///
/// `argN` and `return` need no debug information.
pub fn function_values(
    binary: &Binary,
    address: u64,
    name: &str,
) -> Result<FunctionValues, ValueError> {
    let mut values = find_values(binary, address, name)?;
    if binary.function_at(address).is_some_and(|function| function.symbol.contains(".isra")) {
        let results = values.captured.extract_if(.., |value| value.at_return);
        values.skipped.extend(results.map(|value| (value.name, ValueError::ResultMayBeDropped)));
    }
    Ok(values)
}

fn find_values(binary: &Binary, address: u64, name: &str) -> Result<FunctionValues, ValueError> {
    let scope = Scope::of_function(binary, address);
    if name == "*" {
        return all_values(&scope?);
    }
    let (root, steps) =
        parse_path(name).ok_or_else(|| ValueError::MalformedName { text: name.to_owned() })?;
    if let Ok(scope) = &scope {
        let parameter = scope.parameters().find(|parameter| parameter.name == root);
        if let Some(variable) = parameter.or_else(|| scope.result(root)) {
            let captured = capture(scope, variable, &steps, name)?;
            return Ok(FunctionValues { captured, skipped: Vec::new() });
        }
    }
    let number = name.strip_prefix("arg").and_then(|number| number.parse().ok());
    let expression = match (number, scope) {
        (Some(number @ 1..=MAX_ARGUMENT), _) => binary.convention(address)?.argument(number - 1),
        (_, Ok(scope)) if root == "return" && scope.lists_results() => {
            return Err(ValueError::ReturnsNothing);
        }
        _ if name == "return" => binary.integer_result(address)?,
        (_, scope) => {
            return Err(ValueError::NoSuchParameter {
                parameters: scope?.parameters().map(|parameter| parameter.name.clone()).collect(),
                function: binary.function_name(address),
                name: root.to_owned(),
            });
        }
    };
    let value = NamedValue {
        name: name.to_owned(),
        at_return: name == "return",
        output: Output { expression, kind: Kind::Integer },
        format: Format::Signed,
    };
    Ok(FunctionValues { captured: vec![value], skipped: Vec::new() })
}

impl Binary {
    /// The first integer word that the function at `address` returns, just after its return.
    pub fn integer_result(&self, address: u64) -> Result<LocationExpression, ValueError> {
        if self.convention(address)? != Convention::GoStack {
            return Ok(LocationExpression::Register(machine::RESULTS[0]));
        }
        let scope = Scope::of_function(self, address).or(Err(ValueError::GoResultOnStack))?;
        let result = scope.result("return").ok_or(ValueError::GoResultOnStack)?;
        let result = scope.object(result);
        // A whole word could include bytes that lie beyond a small result.
        match scope.value(&result) {
            Ok(Output { expression, kind: Kind::Integer }) => Ok(expression),
            _ => Ok(scope.value(&scope.address_of(result)?)?.expression.load(8)),
        }
    }
}

fn all_values(scope: &Scope<'_>) -> Result<FunctionValues, ValueError> {
    // Go describes an assembly function as if it took and returned nothing.
    if !scope.lists_results() && scope.results.is_empty() && scope.parameters().next().is_none() {
        return Err(ValueError::GoSignatureIncomplete);
    }
    let mut values = FunctionValues::default();
    for variable in scope.parameters().chain(&scope.results) {
        match capture(scope, variable, &[], &variable.name) {
            Ok(captured) => values.captured.extend(captured),
            Err(reason) => values.skipped.push((variable.name.clone(), reason)),
        }
    }
    Ok(values)
}

/// Gives one value, or a counted text and its length.
fn capture(
    scope: &Scope<'_>,
    variable: &Variable,
    steps: &[Step<'_>],
    name: &str,
) -> Result<Vec<NamedValue>, ValueError> {
    let mut object = scope.object(variable);
    for step in steps {
        object = match *step {
            Step::Member(member) => scope.member(object, member)?,
            Step::Element(index) => scope.element(object, LocationExpression::Constant(index))?,
        };
    }
    let named = |name: String, object: &Object, format| {
        let mut output = scope.value(object)?;
        if matches!(format, Format::Text | Format::BoundedText(_) | Format::CountedText) {
            output.kind = Kind::Text;
        }
        Ok::<_, ValueError>(NamedValue { name, at_return: !variable.is_parameter, output, format })
    };
    Ok(match scope.counted_text(&object) {
        Some([text, length]) => vec![
            named(name.to_owned(), &text, Format::CountedText)?,
            named(format!("{name}_length"), &length, Format::Unsigned)?,
        ],
        None => vec![named(name.to_owned(), &object, scope.format(&object))?],
    })
}

/// Splits `a->b.c[1]` into its first name and the steps from there. `.` and `->` mean the same.
fn parse_path(text: &str) -> Option<(&str, Vec<Step<'_>>)> {
    fn split_name(text: &str) -> Option<(&str, &str)> {
        let end = text.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
        Some(text.split_at(end.unwrap_or(text.len()))).filter(|(name, _)| !name.is_empty())
    }
    let (root, mut rest) = split_name(text)?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        if let Some(inside) = rest.strip_prefix('[') {
            let (index, after) = inside.split_once(']')?;
            steps.push(Step::Element(index.parse().ok()?));
            rest = after;
        } else {
            let (member, after) = split_name(rest.strip_prefix("->").or(rest.strip_prefix('.'))?)?;
            steps.push(Step::Member(member));
            rest = after;
        }
    }
    Some((root, steps))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_have_members_and_constant_indexes() {
        let steps = vec![Step::Member("items"), Step::Element(2), Step::Member("x")];
        assert_eq!(parse_path("request->items[2].x"), Some(("request", steps)));
        for text in ["", "a->", "a..b", "a[b]", "a[1", "a b", "->a", "a*"] {
            assert_eq!(parse_path(text), None, "{text}");
        }
    }
}
