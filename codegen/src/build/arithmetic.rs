//! Elementwise ops.

use super::scopes::Builder;
use crate::{
    element::Element,
    graph::{Op, Type, Value},
    scalar_op::{Direction, ScalarOp},
};

impl Builder {
    /// A scalar of any type.
    pub fn number(&mut self, element: Element, number: f64) -> Value {
        match element {
            Element::F64 => self.scalar(element, number.to_bits()),
            Element::F32 | Element::Narrow(_) => {
                let single = self.scalar(Element::F32, (number as f32).to_bits().into());
                self.convert(single, element)
            }
            _ => self.whole_number(element, number as i128),
        }
    }

    pub fn whole_number(&mut self, element: Element, number: i128) -> Value {
        self.scalar(element, element.encode(number))
    }

    /// The result has the element type that the op implies. Scalars are spread to the other operands' shape.
    pub fn apply(&mut self, op: ScalarOp, operands: &[Value]) -> Value {
        let last = self[operands[operands.len() - 1]].element;
        match (op, last) {
            (ScalarOp::Compare(_) | ScalarOp::IsFinite, _) => self.elementwise(op, operands, Element::Bool),
            (ScalarOp::Add | ScalarOp::Maximum, Element::Bool) => self.elementwise(ScalarOp::Or, operands, last),
            (ScalarOp::Multiply | ScalarOp::Minimum, Element::Bool) => self.elementwise(ScalarOp::And, operands, last),
            _ => self.elementwise(op, operands, last),
        }
    }

    /// With a constant of the operand's type on the right.
    pub fn apply_with(&mut self, op: ScalarOp, operand: Value, number: f64) -> Value {
        let number = self.number(self[operand].element, number);
        self.apply(op, &[operand, number])
    }

    pub fn convert(&mut self, value: Value, element: Element) -> Value {
        match element {
            _ if self[value].element == element => value,
            Element::Bool => self.apply_with(ScalarOp::Compare(Direction::Ne), value, 0.0),
            _ => self.elementwise(ScalarOp::Convert, &[value], element),
        }
    }

    /// To a type of the same width.
    pub fn bitcast(&mut self, value: Value, element: Element) -> Value {
        let earlier = self.definition(value).filter(|node| node.op == Op::Elementwise(ScalarOp::Bitcast));
        let value = earlier.map_or(value, |node| node.operands[0]);
        if self[value].element == element { value } else { self.elementwise(ScalarOp::Bitcast, &[value], element) }
    }

    pub(crate) fn elementwise(&mut self, op: ScalarOp, operands: &[Value], element: Element) -> Value {
        let shape =
            operands.iter().map(|it| self[*it].shape.clone()).max_by_key(|it| it.len()).expect("it has operands");
        if let Some(simple) = self.simplified(op, operands, element) {
            return self.spread(simple, &shape);
        }
        let (operands, result) =
            (Vec::from_iter(operands.iter().map(|it| self.spread(*it, &shape))), Type { element, shape });
        self.below_broadcast(op, &operands, &result)
            .unwrap_or_else(|| self.pure(Op::Elementwise(op), &operands, result))
    }

    fn simplified(&mut self, op: ScalarOp, operands: &[Value], element: Element) -> Option<Value> {
        let known = Vec::from_iter(operands.iter().map(|operand| self.integer(*operand)));
        if op == ScalarOp::Select {
            let &[_, if_true, if_false] = operands else { return None };
            return match known[0] {
                Some(0) => Some(if_false),
                Some(_) => Some(if_true),
                None => (if_true == if_false).then_some(if_true),
            };
        } else if element.is_float() {
            return None;
        } else if let Some(numbers) = known.iter().copied().collect::<Option<Vec<_>>>() {
            return Some(self.whole_number(element, op.on_integers(&numbers)?));
        }
        let identity = Some(element.decode(op.identity(element)?));
        let &[left, right] = operands else { return None };
        if known[0] == identity { Some(right) } else { (known[1] == identity).then_some(left) }
    }

    /// The op on what its operands are one broadcast of, so that it is done once for each element of that.
    fn below_broadcast(&mut self, op: ScalarOp, operands: &[Value], result: &Type) -> Option<Value> {
        let sources = Vec::from_iter(operands.iter().map(|operand| self.source(*operand)));
        let leader = (0..operands.len()).max_by_key(|it| self[sources[*it]].shape.len())?;
        let (model, shape) = (self.definition(operands[leader])?.op.clone(), self[sources[leader]].shape.clone());
        let Op::View(view) = model.clone() else { return None };
        let is_alike = |(operand, source): (&Value, &Value)| {
            let is_same_view =
                self[*source].shape == shape && self.definition(*operand).is_some_and(|it| it.op == model);
            self[*source].shape.is_empty() || is_same_view
        };
        let is_smaller = shape.is_empty() || self[sources[leader]].count() < result.count();
        (is_smaller && operands.iter().zip(&sources).all(is_alike)).then_some(())?;
        let small = self.elementwise(op, &sources, result.element);
        Some(self.view(small, view, &result.shape))
    }
}
