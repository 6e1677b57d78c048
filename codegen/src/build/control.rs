//! Loops and branches.

use super::scopes::Builder;
use crate::graph::{BlockId, Op, Value};

impl Builder {
    /// Ends the loop whose body is being built, unless the scalar `goes_on` holds. A body has one of these.
    pub fn exit_unless(&mut self, goes_on: Value) {
        self.pinned(Op::Exit, &[goes_on], &[]);
    }

    /// Ends a loop's body or a branch.
    pub fn end_with_state(&mut self, yields: &[Value]) -> BlockId {
        let yields = yields.iter().map(|value| self.private(*value)).collect();
        self.end(yields)
    }

    /// What the body passes on as it is stands for itself afterwards, which lets enclosing loops see that too.
    pub fn repeat(&mut self, starts: &[Value], body: BlockId) -> Vec<Value> {
        let is_constant =
            Vec::from_iter(self[body].parameters.iter().zip(&self[body].yields).map(|(old, new)| old == new));
        let own = |(start, is_constant): (&Value, &bool)| if *is_constant { *start } else { self.private(*start) };
        let operands = Vec::from_iter(starts.iter().zip(&is_constant).map(own));
        let results = self.pinned(Op::While(body), &operands, &self.types(starts));
        (0..starts.len()).map(|it| if is_constant[it] { starts[it] } else { results[it] }).collect()
    }

    pub fn case(&mut self, index: Value, branches: Vec<BlockId>) -> Vec<Value> {
        let first = self[branches[0]].yields.clone();
        let is_common = |position: usize| branches.iter().all(|it| self[*it].yields[position] == first[position]);
        let is_common = Vec::from_iter((0..first.len()).map(|it| is_common(it) && self.is_visible(first[it])));
        let results = self.pinned(Op::Case(branches), &[index], &self.types(&first));
        (0..first.len()).map(|it| if is_common[it] { first[it] } else { results[it] }).collect()
    }
}
