//! TSDL's declarations: aliases, structures, variants, arrays and sequences (CTF 1.8, 4.2 and 7).

use std::collections::{HashMap, HashSet};

use super::Parser;
use super::lexer::Token;
use crate::model::*;
use crate::read::budget::{check_alignment, check_depth};
use crate::read::{Error, Result};

/// C's own type words, which `typealias` may define and `typedef` may not.
const TYPE_WORDS: [&str; 12] = [
    "char",
    "double",
    "float",
    "int",
    "long",
    "short",
    "signed",
    "unsigned",
    "void",
    "_Bool",
    "_Complex",
    "_Imaginary",
];
const KEYWORDS: [&str; 15] = [
    "align",
    "callsite",
    "clock",
    "const",
    "enum",
    "env",
    "event",
    "floating_point",
    "integer",
    "stream",
    "string",
    "struct",
    "trace",
    "typealias",
    "typedef",
];

pub(super) struct Type {
    pub class: FieldClass,
    /// An array of this type is text.
    pub is_character: bool,
}

impl From<FieldClass> for Type {
    fn from(class: FieldClass) -> Self {
        Self { class, is_character: false }
    }
}

/// The names declared between one pair of braces.
#[derive(Default)]
pub(super) struct Lexical<'a> {
    types: HashMap<String, Type>,
    members: HashSet<&'a str>,
    is_structure: bool,
}

impl<'a> Parser<'a> {
    /// Parses a `typealias`, a `typedef` or a lone `;`, if one comes next.
    pub fn alias(&mut self) -> Result<bool> {
        let at = self.tokens.at;
        if self.tokens.eat("typealias") {
            let target = self.specifier(false)?;
            let target = self.dimensions(target)?;
            self.tokens.expect(":=")?;
            let at = self.tokens.at;
            let name = self.type_name(false)?;
            let target = self.dimensions(target)?;
            self.define(name, target, at)?;
        } else if self.tokens.eat("typedef") {
            let target = self.specifier(true)?;
            for (name, declared) in self.declarators(target)? {
                if !is_identifier(name) {
                    return Err(Error::new(at, format!("`{name}` is a reserved word")));
                }
                self.define(name.to_owned(), declared, at)?;
            }
        } else {
            return Ok(self.tokens.eat(";"));
        }
        self.tokens.expect(";")?;
        Ok(true)
    }

    /// Parses declarations such as `struct name { ... };`, if one comes next.
    pub fn tagged_declaration(&mut self) -> Result<bool> {
        let mut found = false;
        while let Token::Word("struct" | "variant" | "enum") = self.tokens.token {
            self.specifier(false)?;
            found = true;
        }
        if found {
            self.tokens.expect(";")?;
        }
        Ok(found)
    }

    /// A type. `named` says that the name of what it declares follows.
    pub fn specifier(&mut self, named: bool) -> Result<Type> {
        while self.tokens.eat("const") {}
        let at = self.tokens.at;
        self.depth += 1;
        check_depth(self.depth - 1, at)?;
        let parsed = if self.tokens.eat("integer") {
            self.integer()?
        } else if self.tokens.eat("floating_point") {
            self.floating_point()?.into()
        } else if self.tokens.eat("string") {
            self.string()?.into()
        } else if let Token::Word(kind @ ("struct" | "variant" | "enum")) = self.tokens.token {
            self.tokens.advance();
            self.tagged(kind, at)?.into()
        } else {
            let name = self.type_name(named)?;
            self.named_type(&name, at)?
        };
        self.depth -= 1;
        Ok(parsed)
    }

    /// An alias's name, which may be several words and stars: `unsigned long`, `void *`.
    fn type_name(&mut self, named: bool) -> Result<String> {
        let mut words = Vec::new();
        loop {
            match self.tokens.token {
                Token::Word("const") => {}
                Token::Word(_) if named && !words.is_empty() && !self.type_goes_on() => break,
                Token::Word(word) if !is_keyword(word) => words.push(word),
                Token::Symbol("*") if !words.is_empty() => words.push("*"),
                _ if words.is_empty() => return Err(self.tokens.expected("a type")),
                _ => break,
            }
            self.tokens.advance();
        }
        Ok(words.join(" "))
    }

    fn type_goes_on(&self) -> bool {
        matches!(self.tokens.following(), Token::Word(_) | Token::Symbol("*") | Token::End)
    }

    pub fn named_type(&mut self, name: &str, at: usize) -> Result<Type> {
        let mut structures_between = 0;
        for scope in self.scopes.iter().rev() {
            if let Some(found) = scope.types.get(name) {
                let mut class = self.budget.copy(&found.class, self.depth - 1, at)?;
                if structures_between > 0 {
                    deepen(&mut class, 0, structures_between);
                }
                return Ok(Type { class, ..*found });
            }
            structures_between += usize::from(scope.is_structure);
        }
        Err(Error::new(at, format!("no type is named `{name}`")))
    }

    fn define(&mut self, name: String, declared: Type, at: usize) -> Result<()> {
        let innermost = self.scopes.len() - 1;
        if self.scopes[innermost].types.contains_key(&name) {
            return Err(Error::new(at, format!("`{name}` is defined twice")));
        }
        self.scopes[innermost].types.insert(name, declared);
        Ok(())
    }

    /// What follows `struct`, `variant` or `enum`.
    fn tagged(&mut self, kind: &str, at: usize) -> Result<FieldClass> {
        let name = match self.tokens.token {
            Token::Word(_) => Some(format!("{kind} {}", self.tokens.word()?)),
            _ => None,
        };
        let mut tag = None;
        if kind == "variant" && self.tokens.eat("<") {
            tag = Some(self.location()?);
            self.tokens.expect(">")?;
        }
        let has_body = matches!(self.tokens.token, Token::Symbol("{" | ":"));
        let mut class = match (kind, &name) {
            (_, Some(name)) if !has_body => self.named_type(name, at)?.class,
            ("struct", _) => FieldClass::structure(self.members(true)?),
            ("variant", _) => self.variant(at)?,
            _ => self.enumeration()?,
        };
        match (&mut class, tag) {
            (FieldClass::Variant { selector, .. }, Some(tag)) => *selector = tag,
            (FieldClass::Structure { minimum_alignment, .. }, _)
                if self.tokens.token == Token::Word("align")
                    && self.tokens.following() == Token::Symbol("(") =>
            {
                self.tokens.advance();
                self.tokens.advance();
                let alignment = self.tokens.attribute("align".to_owned())?;
                *minimum_alignment = check_alignment(alignment.unsigned()?, alignment.at)?;
                self.tokens.expect(")")?;
            }
            _ => {}
        }
        if has_body && let Some(name) = name {
            let copy = self.budget.copy(&class, 0, at)?;
            self.define(name, copy.into(), at)?;
        }
        Ok(class)
    }

    fn variant(&mut self, at: usize) -> Result<FieldClass> {
        let members = self.members(false)?.into_iter();
        let options: Vec<_> =
            members.map(|member| VariantOption { member, ranges: Vec::new() }).collect();
        if options.is_empty() {
            return Err(Error::new(at, "a variant needs at least one option"));
        }
        // The tag may be given where the variant is used.
        let selector = FieldLocation { origin: Origin::Nearest, path: Vec::new(), at };
        Ok(FieldClass::Variant { options, selector })
    }

    fn members(&mut self, is_structure: bool) -> Result<Vec<Member>> {
        self.tokens.expect("{")?;
        let level = self.scopes.len();
        self.scopes.push(Lexical { is_structure, ..Lexical::default() });
        let mut members = Vec::new();
        while !self.tokens.eat("}") {
            if self.alias()? {
                continue;
            }
            let at = self.tokens.at;
            let base = self.specifier(true)?;
            if self.tokens.eat(";") {
                continue;
            }
            for (name, Type { class, .. }) in self.declarators(base)? {
                if class.location().is_some_and(|location| location.path.is_empty()) {
                    return Err(Error::new(at, format!("the variant `{name}` has no tag")));
                }
                if !self.scopes[level].members.insert(name) {
                    return Err(Error::new(at, format!("two fields are named `{name}`")));
                }
                members.push(Member::new(name, class));
            }
            self.tokens.expect(";")?;
        }
        self.scopes.pop();
        strip_underscores(&mut members);
        Ok(members)
    }

    fn declarators(&mut self, base: Type) -> Result<Vec<(&'a str, Type)>> {
        let mut declared = Vec::new();
        loop {
            let at = self.tokens.at;
            let name = self.tokens.word()?;
            // The usual lone declarator takes the type itself, at no cost to the budget.
            if self.tokens.token == Token::Symbol(";") {
                declared.push((name, base));
                return Ok(declared);
            }
            let class = self.budget.copy(&base.class, self.depth, at)?;
            declared.push((name, self.dimensions(Type { class, ..base })?));
            if !self.tokens.eat(",") {
                return Ok(declared);
            }
        }
    }

    /// Wraps `element` in the arrays and sequences that follow a name.
    fn dimensions(&mut self, mut element: Type) -> Result<Type> {
        let at = self.tokens.at;
        let mut lengths = Vec::new();
        while self.tokens.eat("[") {
            check_depth(self.depth + lengths.len(), at)?;
            lengths.push(self.length()?);
            self.tokens.expect("]")?;
        }
        if !lengths.is_empty() {
            self.budget.charge(&mut element.class, self.depth + lengths.len(), at)?;
        }
        for length in lengths.into_iter().rev() {
            element = Type::from(if element.is_character {
                FieldClass::String { length: Some(length), encoding: Encoding::Utf8 }
            } else {
                let element = Box::new(element.class);
                FieldClass::Array { element, length, minimum_alignment: 1, cast_from: None }
            });
        }
        Ok(element)
    }

    fn length(&mut self) -> Result<Length> {
        let at = self.tokens.at;
        let value = match (self.tokens.token, self.tokens.following()) {
            (Token::Word("env"), Token::Symbol(".")) => {
                let key = self.tokens.path()?[1..].join(".");
                let missing = || Error::new(at, format!("`env` has no integer named `{key}`"));
                self.trace.environment_integer(&key).ok_or_else(missing)?
            }
            (Token::Word(_), _) => return Ok(Length::Dynamic(self.location()?)),
            _ => self.tokens.integer()?,
        };
        let length = u64::try_from(value).map_err(|_| Error::new(at, "a length is negative"))?;
        Ok(Length::Static(length))
    }

    /// CTF 1.8, 7.3: a name is looked up where it is written, and only then where its type is used.
    fn location(&mut self) -> Result<FieldLocation> {
        let at = self.tokens.at;
        let words = self.tokens.path()?;
        let absolute = Scope::ALL.into_iter().find_map(|scope| {
            let prefix: Vec<_> = scope.tsdl_name().split('.').collect();
            Some((Origin::Scope(scope), words.strip_prefix(&prefix[..])?))
        });
        let (origin, path) = absolute.unwrap_or_else(|| {
            let mut structures = self.scopes.iter().rev().filter(|scope| scope.is_structure);
            let up = structures.position(|scope| scope.members.contains(words[0]));
            (up.map_or(Origin::Nearest, Origin::Enclosing), &words)
        });
        if origin == Origin::Nearest && is_keyword(words[0]) {
            return Err(Error::new(at, format!("`{}` is a reserved word", words[0])));
        }
        Ok(FieldLocation { origin, path: path.iter().map(|&word| word.into()).collect(), at })
    }
}

fn is_keyword(word: &str) -> bool {
    word == "variant" || KEYWORDS.contains(&word)
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !is_keyword(name)
        && !TYPE_WORDS.contains(&name)
}

/// Keeps locations that point out of an alias right when it is used `by` structures further in.
fn deepen(class: &mut FieldClass, inside: usize, by: usize) {
    if let Some(FieldLocation { origin: Origin::Enclosing(up), .. }) = class.location_mut()
        && *up >= inside
    {
        *up += by;
    }
    let inside = inside + usize::from(matches!(class, FieldClass::Structure { .. }));
    for child in class.children_mut() {
        deepen(child, inside, by);
    }
}

/// CTF 1.8, 4.2.1: one leading underscore is dropped, unless that would make two names equal.
fn strip_underscores(members: &mut [Member]) {
    let mut taken: HashSet<Name> = members.iter().map(|member| member.name.clone()).collect();
    let mut escaped: Vec<_> = members.iter_mut().filter(|m| m.name.starts_with('_')).collect();
    // `_a` must give up its name before `__a` can have it.
    escaped.sort_by_key(|member| member.name.len());
    for member in escaped {
        let plain = Name::from(&member.name[1..]);
        if taken.insert(plain.clone()) {
            taken.remove(&member.name);
            member.name = plain;
            member.escaped = true;
        }
    }
}
