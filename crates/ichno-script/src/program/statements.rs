//! From statements to nodes.

use super::Type;
use super::lower::Lowering;
use super::node::{Node, Op, Statistic};
use crate::diagnostic::{Result, Span};
use crate::syntax::expression::{Expression, Form};
use crate::syntax::statement::{Foreach, Statement};
use crate::value::Value;

impl Lowering {
    fn any(&mut self, tree: &Expression) -> Result<Node> {
        Ok(self.lower(tree)?.0)
    }

    fn looped(&mut self, body: &Expression) -> Result<Node> {
        self.scope.loops += 1;
        let node = self.any(body);
        self.scope.loops -= 1;
        node
    }

    pub(super) fn statement(
        &mut self,
        statement: &Statement,
        parts: &[Expression],
        span: Span,
    ) -> Result<Node> {
        let (op, nodes) = match statement {
            Statement::Block if parts.len() == 1 => return self.any(&parts[0]),
            Statement::Block => {
                (Op::Block, parts.iter().map(|part| self.any(part)).collect::<Result<_>>()?)
            }
            Statement::If => {
                let mut nodes = vec![self.typed(&parts[0], Type::Number)?, self.any(&parts[1])?];
                nodes.extend(parts.get(2).map(|otherwise| self.any(otherwise)).transpose()?);
                (Op::Choice, nodes)
            }
            Statement::For => {
                let start = self.any(&parts[0])?;
                let condition = self.typed(&parts[1], Type::Number)?;
                (Op::For, vec![start, condition, self.any(&parts[2])?, self.looped(&parts[3])?])
            }
            Statement::Foreach(head) => self.foreach(head, parts, span)?,
            Statement::Break | Statement::Continue if self.scope.loops == 0 => {
                return Err(span.says("this is not in a loop"));
            }
            Statement::Break => (Op::Break, Vec::new()),
            Statement::Continue => (Op::Continue, Vec::new()),
            Statement::Next => (Op::Next, Vec::new()),
            Statement::Return => {
                let outside = || span.says("this is not in a function\n `next` leaves a probe");
                let result = self.scope.result.ok_or_else(outside)?;
                (
                    Op::Return,
                    parts.iter().map(|value| self.typed(value, result)).collect::<Result<_>>()?,
                )
            }
            Statement::Try => {
                let mut nodes = vec![self.any(&parts[0])?, self.any(&parts[1])?];
                if let Some(variable) = parts.get(2) {
                    let (place, found) = self.scalar(variable)?;
                    self.types.join(found, Type::Text, variable.span)?;
                    nodes.push(place);
                }
                (Op::Try, nodes)
            }
            Statement::Delete => match &parts[0].form {
                Form::Name(name) if self.is_global(name) => {
                    let whole = Op::Global(self.array(name, None, span)?);
                    (Op::Delete, vec![Node::new(whole, Vec::new(), parts[0].span)])
                }
                _ => (Op::Delete, vec![self.place(&parts[0], true)?.0]),
            },
        };
        Ok(Node::new(op, nodes, span))
    }

    fn foreach(
        &mut self,
        head: &Foreach,
        parts: &[Expression],
        span: Span,
    ) -> Result<(Op, Vec<Node>)> {
        let over = &parts[0];
        let any = Expression::new(Form::Any, Vec::new(), span);
        let (array, value) = match &over.form {
            Form::Name(name) => self.element(name, &vec![any; head.keys.len()], true, over.span)?,
            Form::Call(_) => (self.any(over)?, Type::Number.into()),
            _ => self.place(over, true)?,
        };
        self.note_read(&array);
        let keys = array.global().and_then(|array| self.globals[array].keys.clone());
        let keys = keys.unwrap_or(vec![Type::Number.into()]);
        if keys.len() != head.keys.len() {
            return Err(over
                .span
                .says(format!("the loop needs {} variables for its keys", keys.len())));
        }
        let statistic = match &head.statistic {
            Some(name) => {
                self.types.join(value, Type::Statistic, over.span)?;
                Statistic::find(name)
                    .ok_or_else(|| span.says(format!("a loop cannot be sorted by `{name}`")))?
            }
            None => Statistic::Count,
        };
        let mut bind = |name: &String, wanted| {
            let (place, found) =
                self.scalar(&Expression::new(Form::Name(name.clone()), Vec::new(), over.span))?;
            self.types.join(found, wanted, over.span).map(|()| place)
        };
        let value = head
            .value
            .as_ref()
            .map_or(Ok(Node::new(Op::Any, Vec::new(), span)), |name| bind(name, value))?;
        let keys = head
            .keys
            .iter()
            .zip(keys)
            .map(|(name, key)| bind(name, key))
            .collect::<Result<Vec<_>>>()?;
        let limit = match parts.get(2) {
            Some(limit) => self.typed(limit, Type::Number)?,
            None => Node::constant(Value::Integer(i64::MAX), span),
        };
        let nodes =
            [array, self.looped(&parts[1])?, limit, value].into_iter().chain(keys).collect();
        Ok((Op::Foreach { order: head.order, statistic }, nodes))
    }
}
