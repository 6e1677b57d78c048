//! Finds out whether two ranks can take different paths through the collectives.
//!
//! Both pipelines delete and reorder collectives as if they were pure. That is harmless while every rank runs the same
//! code, and fatal once a collective in one branch must meet one in another.

use crate::{
    ir::{Op, Value, ValueExt},
    placeholder::{Exchange, Placeholder},
};
use manifest::{Grouping, Kind, Manifest};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn ranks_can_diverge(module: Op, manifest: &Manifest) -> bool {
    let exchanges = Vec::from_iter(module.walk().filter_map(|op| Some((op, Exchange::of(op)?))));
    if exchanges.is_empty() {
        return false;
    }
    let varying = rank_dependent_values(module, manifest);
    let may_run_unevenly = |outer: Op| match outer.name().as_str() {
        "builtin.module" => false,
        // Communicating functions were inlined, except in a recursion or a composite.
        "func.func" => !outer.is_public() || outer.blocks().len() > 1,
        _ => control(outer).is_none_or(|control| varying.contains(&control.id())),
    };
    exchanges.iter().any(|(op, exchange)| {
        // The two halves of a blocking transfer meet each other, not themselves.
        exchange.route.as_ref().is_some_and(|route| route.sends != route.receives)
            || op.ancestors().any(may_run_unevenly)
    })
}

/// The value that decides which of a loop's or a branch's regions run, and how often.
fn control(op: Op) -> Option<Value> {
    match op.name().as_str() {
        "stablehlo.if" | "stablehlo.case" => Some(op.operand(0)),
        "stablehlo.while" => Some(op.blocks()[0].terminator().operand(0)),
        _ => None,
    }
}

/// Which values are computed from which.
#[derive(Default)]
struct Flow(FxHashMap<usize, Vec<usize>>);

impl Flow {
    fn all_to_all(&mut self, from: &[Value], to: &[Value]) {
        from.iter().for_each(|source| self.0.entry(source.id()).or_default().extend(to.iter().map(|value| value.id())));
    }

    fn one_to_one(&mut self, from: &[Value], to: &[Value]) {
        from.iter().zip(to).for_each(|(from, to)| self.all_to_all(&[*from], &[*to]));
    }

    fn through_regions(&mut self, op: Op, control: Value) {
        let (results, blocks) = (op.results(), op.blocks());
        self.all_to_all(&[control], &results);
        match blocks[..] {
            [condition, body] if op.is("stablehlo.while") => {
                let state = condition.arguments();
                self.one_to_one(&op.operands(), &state);
                self.one_to_one(&body.terminator().operands(), &state);
                self.one_to_one(&state, &body.arguments());
                self.one_to_one(&state, &results);
            }
            _ => blocks.iter().for_each(|branch| self.one_to_one(&branch.terminator().operands(), &results)),
        }
    }
}

/// Whether ranks may get different results from the same operands.
fn is_opaque(op: Op) -> bool {
    let name = op.name();
    match name.as_str() {
        "stablehlo.composite" => !op.string("name").is_some_and(|name| name.starts_with("chlo.")),
        "stablehlo.custom_call" => {
            !op.call_target().is_some_and(|it| it.starts_with("lapack_") || it.starts_with("mhlo."))
        }
        "stablehlo.rng" => true,
        _ => ["func.call", "util.", "ml_program.", "flow.channel.", "flow.collective."]
            .iter()
            .any(|it| name.starts_with(it)),
    }
}

fn rank_dependent_values(module: Op, manifest: &Manifest) -> FxHashSet<usize> {
    let (mut flow, mut sources) = (Flow::default(), Vec::new());
    for op in module.walk().skip(1) {
        if let Some(placeholder) = Placeholder::of(op) {
            let same_everywhere = matches!(placeholder, Placeholder::Exchange(exchange)
                if matches!(exchange.kind, Kind::AllReduce | Kind::AllGather | Kind::Broadcast)
                    && manifest.groupings[exchange.grouping] == Grouping::EVERYONE);
            sources.extend(op.results().into_iter().filter(|_| !same_everywhere));
        } else if let Some(control) = control(op) {
            flow.through_regions(op, control);
        } else if op.is("func.func") {
            sources.extend(op.blocks().into_iter().flat_map(|block| block.arguments()));
        } else if is_opaque(op) {
            sources.extend(op.results());
        } else {
            op.walk().for_each(|inner| flow.all_to_all(&inner.operands(), &op.results()));
        }
    }
    let (mut varying, mut pending) = (FxHashSet::default(), Vec::from_iter(sources.into_iter().map(ValueExt::id)));
    while let Some(value) = pending.pop() {
        if varying.insert(value) {
            pending.extend(flow.0.remove(&value).unwrap_or_default());
        }
    }
    varying
}
