//! From expressions to nodes: resolves names, and infers types on the way.

use std::collections::HashMap;

use ichno_stream::nearest;

use super::library::Library;
use super::node::{Node, Op};
use super::{Body, Global, Type, Types, Unknown};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::filter::pattern;
use crate::syntax::expression::{Expression, Form, Operator};
use crate::syntax::lexer::NO_C;
use crate::syntax::point::{Literal, Point};
use crate::syntax::script::Script;
use crate::syntax::statement::Statement;
use crate::value::Value;

/// The largest size that an array may declare.
const DECLARED_SIZE: i64 = 100_000_000;

pub(super) type Typed = (Node, Unknown);

pub(super) struct Signature {
    pub index: usize,
    pub parameters: Vec<Unknown>,
    pub result: Unknown,
    pub is_embedded: bool,
}

pub(super) struct Lowering {
    pub types: Types,
    pub globals: Vec<Global>,
    global_indexes: HashMap<String, usize>,
    /// In the order in which they get a call.
    pub signatures: HashMap<String, Vec<Signature>>,
    pub accesses: Vec<Unknown>,
    /// What is used as a value, and so is no statistic.
    values: Vec<(Unknown, Span)>,
    pub warnings: Vec<Diagnostic>,
    bodies: usize,
    pub scope: Scope,
}

/// The body that is being lowered.
#[derive(Default)]
pub(super) struct Scope {
    locals: HashMap<String, usize>,
    types: Vec<Unknown>,
    /// Where each local is first read, until it is seen to be written.
    unset: Vec<Option<Span>>,
    /// In a function.
    pub result: Option<Unknown>,
    /// In a handler of returns.
    pub entries: Option<Vec<Body>>,
    pub loops: usize,
    /// The tapsets' globals that it has named so far.
    globals: Vec<usize>,
}

impl Scope {
    pub fn has(&self, name: &str) -> bool {
        self.locals.contains_key(name)
    }
}

impl Lowering {
    pub fn new(script: &Script) -> Result<Self> {
        let mut types = Types::new();
        let mut globals = Vec::new();
        let mut global_indexes = HashMap::new();
        for global in &script.globals {
            let name = global.name.clone();
            let span = global.span;
            if global_indexes.insert(name.clone(), globals.len()).is_some() {
                return Err(span.says(format!("`{name}` is already declared")));
            } else if global.size.is_some_and(|size| !(1..=DECLARED_SIZE).contains(&size)) {
                return Err(span.says(format!("an array's size is from 1 to {DECLARED_SIZE}")));
            }
            let (initial, value) = match &global.initial {
                Some(Literal::Integer(number)) => {
                    (Some(Value::Integer(*number)), Type::Number.into())
                }
                Some(Literal::Text(text)) => (Some(Value::text(text)), Type::Text.into()),
                None => (None, types.fresh()),
            };
            globals.push(Global {
                name,
                keys: initial.is_some().then(Vec::new),
                initial,
                value,
                size: global.size.map(|size| size as usize),
                wraps: global.wraps,
                histograms: Vec::new(),
                is_embedded: span.is_embedded(),
                is_read: false,
                is_written: false,
            });
        }
        Ok(Self {
            types,
            globals,
            global_indexes,
            signatures: Default::default(),
            accesses: Default::default(),
            values: Default::default(),
            warnings: Default::default(),
            bodies: 0,
            scope: Default::default(),
        })
    }

    pub fn functions(&mut self, script: &Script) -> Result<Vec<Body>> {
        let mut order: Vec<_> = script.functions.iter().enumerate().collect();
        order.sort_by_key(|(_, function)| function.priority);
        for (index, function) in order {
            let mut unknown =
                |stated: Option<Type>| stated.map_or_else(|| self.types.fresh(), Into::into);
            let parameters =
                function.parameters.iter().map(|parameter| unknown(parameter.1)).collect();
            let signature = Signature {
                index,
                parameters,
                result: unknown(function.result),
                is_embedded: function.span.is_embedded(),
            };
            self.signatures.entry(function.name.clone()).or_default().push(signature);
        }
        let bodies = script.functions.iter().enumerate().map(|(index, function)| {
            let own = self.signatures[&function.name]
                .iter()
                .find(|own| own.index == index)
                .expect("it was added");
            let names = function.parameters.iter().map(|parameter| parameter.0.clone());
            let scope = Scope {
                locals: names.zip(0..).collect(),
                types: own.parameters.clone(),
                unset: vec![None; own.parameters.len()],
                result: Some(own.result),
                ..Scope::default()
            };
            if scope.locals.len() < scope.types.len() {
                return Err(function.span.says("two of its parameters have the same name"));
            }
            Ok(self.body(scope, &function.body)?.0)
        });
        bodies.collect()
    }

    pub fn handler(&mut self, point: &Point, body: &Expression) -> Result<(Body, Vec<Body>)> {
        let mut scope = Scope { entries: point.has("return").then(Vec::new), ..Scope::default() };
        if ["procfs", "__input"].contains(&point.family()) {
            scope.locals.insert("$value".into(), 0);
            scope.types.push(Type::Text.into());
            scope.unset.push(None);
        }
        if !point.has("oneshot") {
            return self.body(scope, body);
        }
        let exit = Expression::new(Form::Call("exit".into()), Vec::new(), point.span);
        self.body(
            scope,
            &Expression::new(
                Form::Statement(Statement::Block),
                vec![exit, body.clone()],
                body.span,
            ),
        )
    }

    /// With its entries.
    pub fn body(&mut self, scope: Scope, tree: &Expression) -> Result<(Body, Vec<Body>)> {
        let outer = std::mem::replace(&mut self.scope, scope);
        let (node, found) = self.lower(tree)?;
        let mut scope = std::mem::replace(&mut self.scope, outer);
        node.visit(&mut |node| {
            for place in node.written() {
                match place.op {
                    Op::Local(local) => scope.unset[local] = None,
                    _ if let Some(global) = place.global() => {
                        self.globals[global].is_written = true
                    }
                    _ => {}
                }
            }
        });
        for (name, &local) in &scope.locals {
            let warning = |span: Span| {
                span.says(format!(
                    "`{name}` is never given a value\n is it a global that is not declared?"
                ))
            };
            self.warnings
                .extend(scope.unset[local].filter(|span| !span.is_embedded()).map(warning));
        }
        let result = scope.result.unwrap_or(found);
        self.bodies += 1;
        let body = Body {
            index: self.bodies - 1,
            node,
            locals: scope.types,
            result,
            height: tree.height,
            accesses: false,
        };
        Ok((body, scope.entries.unwrap_or_default()))
    }

    pub fn finish(mut self) -> Result<Self> {
        for &(value, span) in &self.values {
            if self.types.get(value) == Some(Type::Statistic) {
                self.types.join(value, Type::Number, span)?;
            }
        }
        self.warnings.sort_by_key(|warning| warning.span.start);
        self.warnings.dedup_by_key(|warning| warning.span);
        Ok(self)
    }

    pub fn typed(&mut self, tree: &Expression, wanted: impl Into<Unknown>) -> Result<Node> {
        let (node, found) = self.lower(tree)?;
        self.types.join(found, wanted, tree.span).map(|()| node)
    }

    pub fn variable(&mut self, name: &str, span: Span) -> Result<Typed> {
        if !self.is_global(name) {
            return Ok(self.local(name, span));
        }
        if span.is_embedded() && !self.globals[self.global_indexes[name]].is_embedded {
            // A tapset knows nothing of the script's globals.
            return Ok(self.local(&format!("{name} in a tapset"), span));
        }
        let global = self.array(name, Some(0), span)?;
        if self.globals[global].is_embedded {
            self.scope.globals.push(global);
        }
        Ok((Node::new(Op::Global(global), Vec::new(), span), self.globals[global].value))
    }

    /// A script that sets a variable before it reads it has its own, whatever the tapsets call theirs.
    fn claim(&mut self, place: &Expression) {
        if let Form::Name(name) = &place.form
            && let Some(&global) = self.global_indexes.get(name)
            && self.globals[global].is_embedded
            && !place.span.is_embedded()
            && !self.scope.globals.contains(&global)
        {
            self.local(name, place.span);
        }
    }

    fn local(&mut self, name: &str, span: Span) -> Typed {
        let Scope { locals, types, unset, .. } = &mut self.scope;
        let local = *locals.entry(name.to_owned()).or_insert_with(|| {
            types.push(self.types.fresh());
            unset.push(Some(span));
            types.len() - 1
        });
        (Node::new(Op::Local(local), Vec::new(), span), types[local])
    }

    pub fn is_global(&self, name: &str) -> bool {
        !self.scope.locals.contains_key(name) && self.global_indexes.contains_key(name)
    }

    /// The global `name`, which is used with so many keys, if that is known.
    pub fn array(&mut self, name: &str, keys: Option<usize>, span: Span) -> Result<usize> {
        let Some(&index) = self.global_indexes.get(name) else {
            let names: Vec<_> = self.globals.iter().map(|global| &*global.name).collect();
            return Err(span.says(format!(
                "an array must be declared, as in `global {name}`{}",
                nearest(name, &names)
            )));
        };
        let Some(count) = keys else { return Ok(index) };
        let known = self.globals[index]
            .keys
            .get_or_insert_with(|| (0..count).map(|_| self.types.fresh()).collect());
        let show = |count| match count {
            0 => "no key".to_owned(),
            1 => "one key".to_owned(),
            _ => format!("{count} keys"),
        };
        if known.len() == count {
            Ok(index)
        } else {
            Err(span.says(format!(
                "`{name}` has {} here, and {} elsewhere",
                show(count),
                show(known.len())
            )))
        }
    }

    /// The element, or with `may_slice` the elements, of the array `name`.
    pub fn element(
        &mut self,
        name: &str,
        keys: &[Expression],
        may_slice: bool,
        span: Span,
    ) -> Result<Typed> {
        let array = self.array(name, Some(keys.len()), span)?;
        let types = self.globals[array].keys.clone().unwrap_or_default();
        let keys = keys.iter().zip(types).map(|(key, wanted)| match key.form {
            Form::Any if may_slice => Ok(Node::new(Op::Any, Vec::new(), key.span)),
            _ => self.typed(key, wanted),
        });
        Ok((
            Node::new(Op::Element(array), keys.collect::<Result<_>>()?, span),
            self.globals[array].value,
        ))
    }

    pub fn place(&mut self, tree: &Expression, may_slice: bool) -> Result<Typed> {
        match (&tree.form, tree.parts.first().map(|array| &array.form)) {
            _ if self.is_access(tree) => {
                Err(tree.span.says("a script cannot change the program that it probes"))
            }
            (Form::Name(name), _) if !name.starts_with('@') => self.variable(name, tree.span),
            (Form::Index, Some(Form::Name(name))) => {
                self.element(name, &tree.parts[1..], may_slice, tree.span)
            }
            _ => Err(tree.span.says("this is no variable, and no element of an array")),
        }
    }

    pub fn note_read(&mut self, place: &Node) {
        if let Some(global) = place.global() {
            self.globals[global].is_read = true;
        }
    }

    /// A place that `<<<` fills.
    pub fn statistic(&mut self, tree: &Expression) -> Result<Node> {
        let (place, found) = self.place(tree, false)?;
        place.global().ok_or_else(|| tree.span.says("a statistic must be declared `global`"))?;
        self.types.join(found, Type::Statistic, tree.span).map(|()| place)
    }

    /// A place that holds a number or a string.
    pub fn scalar(&mut self, tree: &Expression) -> Result<Typed> {
        self.place(tree, false).inspect(|(_, found)| self.values.push((*found, tree.span)))
    }

    pub fn lower(&mut self, tree: &Expression) -> Result<Typed> {
        let Expression { form, parts, .. } = tree;
        let span = tree.span;
        let made = |op, parts, found: Type| Ok((Node::new(op, parts, span), found.into()));
        match form {
            Form::Integer(number) => {
                made(Op::Constant(Value::Integer(*number as i64)), Vec::new(), Type::Number)
            }
            Form::Float(number) => {
                made(Op::Constant(Value::Float(*number)), Vec::new(), Type::Number)
            }
            Form::Text(text) => made(Op::Constant(Value::text(text)), Vec::new(), Type::Text),
            Form::EmbeddedC => Err(span.says(NO_C)),
            Form::Name(name) if let Some(function) = Library::of_site(name) => {
                made(Op::Library(function), Vec::new(), Type::Text)
            }
            _ if self.is_access(tree) => self.access(tree),
            Form::Index
                if let Form::Call(name) = &parts[0].form
                    && name.starts_with("@hist_")
                    && parts.len() == 2 =>
            {
                let mut histogram = self.lower(&parts[0])?.0;
                histogram.parts.push(self.typed(&parts[1], Type::Number)?);
                Ok((histogram, Type::Number.into()))
            }
            Form::Name(name) if name.starts_with('@') => {
                Err(span.says(format!("there is no macro `{name}`")))
            }
            Form::Name(_) | Form::Index => {
                self.scalar(tree).inspect(|(place, _)| self.note_read(place))
            }
            Form::In(name) => {
                let element = self.element(name, parts, true, span)?.0;
                self.note_read(&element);
                made(
                    Op::In(element.global().expect("it is an element")),
                    element.parts,
                    Type::Number,
                )
            }
            Form::Call(name) => self.call(name, parts, span),
            Form::Unary("+") => Ok((self.typed(&parts[0], Type::Number)?, Type::Number.into())),
            Form::Unary(sign) => {
                let op = match (*sign, &parts[0].form) {
                    ("-", Form::Integer(number)) => {
                        return made(
                            Op::Constant(Value::Integer((*number as i64).wrapping_neg())),
                            Vec::new(),
                            Type::Number,
                        );
                    }
                    ("-", _) => Op::Negate,
                    ("!", _) => Op::Not,
                    _ => Op::Invert,
                };
                made(op, vec![self.typed(&parts[0], Type::Number)?], Type::Number)
            }
            Form::Binary(operator) => self.binary(*operator, parts, span),
            Form::Choice => {
                let condition = self.typed(&parts[0], Type::Number)?;
                let (then, found) = self.lower(&parts[1])?;
                Ok((
                    Node::new(
                        Op::Choice,
                        vec![condition, then, self.typed(&parts[2], found)?],
                        span,
                    ),
                    found,
                ))
            }
            Form::Assign(operator) => {
                if operator.is_none() {
                    self.claim(&parts[0]);
                }
                let (place, found) = self.scalar(&parts[0])?;
                let wanted =
                    if *operator == Some(Operator::Join) { Type::Text } else { Type::Number };
                operator.map_or(Ok(()), |_| self.types.join(found, wanted, place.span))?;
                Ok((
                    Node::new(
                        Op::Assign(*operator),
                        vec![place, self.typed(&parts[1], found)?],
                        span,
                    ),
                    found,
                ))
            }
            Form::Sample => made(
                Op::Sample,
                vec![self.statistic(&parts[0])?, self.typed(&parts[1], Type::Number)?],
                Type::Number,
            ),
            &Form::Step { by, is_after } => {
                let (place, found) = self.scalar(&parts[0])?;
                self.types.join(found, Type::Number, place.span)?;
                made(Op::Step { by, is_after }, vec![place], Type::Number)
            }
            Form::Statement(statement) => {
                Ok((self.statement(statement, parts, span)?, Type::Number.into()))
            }
            Form::Any | Form::Member(_) => {
                Err(span.says("`*` stands for any key only with `in`, `delete` and `foreach`"))
            }
        }
    }

    fn binary(&mut self, operator: Operator, parts: &[Expression], span: Span) -> Result<Typed> {
        if let Operator::Matches | Operator::DoesNotMatch = operator {
            let op = Op::Matches(pattern(&parts[1])?.into());
            let node = Node::new(op, vec![self.typed(&parts[0], Type::Text)?], span);
            let node = if operator == Operator::Matches {
                node
            } else {
                Node::new(Op::Not, vec![node], span)
            };
            return Ok((node, Type::Number.into()));
        }
        let result = if operator == Operator::Join { Type::Text } else { Type::Number };
        let operands = if operator.is_comparison() { self.types.fresh() } else { result.into() };
        let parts = vec![self.typed(&parts[0], operands)?, self.typed(&parts[1], operands)?];
        Ok((Node::new(Op::Binary(operator), parts, span), result.into()))
    }
}
