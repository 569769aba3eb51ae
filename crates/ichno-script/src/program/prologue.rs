//! Leaves out the variables of an alias that a handler does not use. They then cost nothing, and need
//! not be readable.

use foldhash::HashSet;

use crate::syntax::expression::{Expression, Form};

/// The variable that a statement sets, if it does nothing else.
fn set_by(statement: &Expression) -> Option<&str> {
    let (Form::Assign(None), [Expression { form: Form::Name(name), .. }, value]) =
        (&statement.form, &statement.parts[..])
    else {
        return None;
    };
    let mut only_reads = true;
    value.visit(&mut |part| {
        only_reads &= match &part.form {
            Form::Assign(_) | Form::Sample | Form::Step { .. } => false,
            Form::Call(name) => {
                let reads =
                    ["@", "user_", "kernel_", "sprint"].iter().any(|start| name.starts_with(start));
                reads || name.ends_with("_arg") || statement.span.is_embedded()
            }
            _ => true,
        }
    });
    only_reads.then_some(name)
}

pub(super) fn variables(prologue: &Expression) -> impl Iterator<Item = String> {
    prologue
        .parts
        .iter()
        .filter_map(set_by)
        .filter(|name| !name.starts_with("__"))
        .map(str::to_owned)
}

/// `later` is what runs after it, and `globals` are the script's own.
pub(super) fn needed(
    prologue: &Expression,
    later: &[Expression],
    globals: &HashSet<&str>,
) -> Expression {
    fn note<'a>(tree: &'a Expression, used: &mut HashSet<&'a str>) {
        tree.visit(&mut |part| {
            if let Form::Name(name) = &part.form {
                used.insert(name);
            }
        });
    }
    let mut used = HashSet::default();
    for tree in later {
        note(tree, &mut used);
    }
    // A tapset never sets the script's globals, and the script's own aliases always do.
    let is_embedded = prologue.span.is_embedded();
    used.retain(|name| !globals.contains(name));
    let mut kept = Vec::new();
    for statement in prologue.parts.iter().rev() {
        if set_by(statement)
            .is_none_or(|name| used.contains(name) || (!is_embedded && globals.contains(name)))
        {
            note(statement, &mut used);
            kept.push(statement.clone());
        }
    }
    kept.reverse();
    Expression::new(prologue.form.clone(), kept, prologue.span)
}
