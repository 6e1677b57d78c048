//! Keeps a loop from copying, on every trip, an array that it updates in place, or only reads.
//!
//! IREE loses track of the device that a loop's argument is on, and so transfers it before each use. That
//! makes a `scan` quadratic in its length. A barrier, which moves nothing, says where the array is. It also
//! hides from IREE who else has the buffer, so the loop must have to itself every array that it updates.

use crate::{
    ir::{Block, Builder, Op, Shaped, Size, Value, ValueExt},
    legalize::{
        aliasing::{is_updated, sources},
        kernel,
    },
    targets::Targets,
};
use melior::ir::ValueLike;
use std::collections::HashSet;

pub fn keep_in_place(module: Op, targets: &Targets) {
    let Some(affinity) = targets.only_device() else { return };
    let mut loops: Vec<Op> = module.walk().filter(|op| op.is("scf.for") || op.is("scf.while")).collect();
    loops.sort_by_key(|op| op.ancestors().count());
    let (mut kept, mut owned) = (Vec::new(), HashSet::new());
    for op in loops {
        let body = *op.blocks().last().expect("a loop has a body");
        let state = body.arguments().split_off(body.arguments().len() - op.results().len());
        let lineages: Vec<Lineage> = state.iter().map(|argument| Lineage::of(op, &state, *argument)).collect();
        let (mut only_read, mut updates_a_shared_array) = (Vec::new(), false);
        for ((argument, result), lineage) in state.iter().zip(op.results()).zip(&lineages) {
            let heirs = lineages.iter().filter(|it| it.arguments.contains(&argument.id())).count();
            let is_alone = !lineage.has_others && heirs == 1 && lineage.arguments == HashSet::from([argument.id()]);
            match is_updated(module, *argument) {
                true if is_alone && kernel::can_carry(*argument) => {
                    lineage.starts.iter().for_each(|position| own_operand(op, *position, &owned));
                    owned.extend([argument.id(), result.id()]);
                    kept.push((body, *argument));
                }
                true => updates_a_shared_array = true,
                false if heirs == 0 && has_several_elements(*argument) => only_read.push((body, *argument)),
                false => {}
            }
        }
        if !updates_a_shared_array {
            kept.extend(only_read);
        }
    }
    for (body, argument) in kept {
        let builder = Builder::before(body.ops()[0]);
        module.intercept(argument, || {
            let lengths = Size::dynamic_values(&builder.sizes_of(argument));
            let barrier = builder.op("flow.tensor.barrier", &[&[argument], &lengths[..]].concat());
            barrier.attr("target", &affinity).value(argument.r#type())
        });
    }
}

/// IREE may keep a single element in a scalar, which a barrier would prevent.
fn has_several_elements(value: Value) -> bool {
    Shaped::try_of(value).and_then(|it| it.element_count()).is_some_and(|count| count > 1)
}

/// Where the buffer of an argument of a loop's body can come from.
#[derive(Default)]
struct Lineage {
    /// Positions among the loop's operands.
    starts: HashSet<usize>,
    /// The body's arguments on the trip before, by id.
    arguments: HashSet<usize>,
    has_others: bool,
}

impl Lineage {
    fn of<'c>(looping: Op<'c>, state: &[Value<'c>], argument: Value<'c>) -> Self {
        let (mut lineage, mut seen, mut open) = (Self::default(), HashSet::new(), vec![argument]);
        while let Some(value) = open.pop() {
            let found = sources(looping, value);
            lineage.has_others |= found.is_empty();
            for (user, position) in found {
                let source = user.operand(position);
                if user == looping {
                    lineage.starts.insert(position);
                } else if state.contains(&source) {
                    lineage.arguments.insert(source.id());
                } else if seen.insert(source.id()) {
                    open.push(source);
                }
            }
        }
        lineage
    }
}

fn own_operand(op: Op, position: usize, owned: &HashSet<usize>) {
    let mut operands = op.operands();
    if !is_exclusive(op, op.block(), operands[position], owned) {
        operands[position] = kernel::copy(op, operands[position]);
        op.set_operands(&operands);
    }
}

/// Whether the one use of `value`, in `block`, is the only way to its buffer.
fn is_exclusive<'c>(root: Op<'c>, block: Block<'c>, value: Value<'c>, owned: &HashSet<usize>) -> bool {
    let uses = root.users_of(value).into_iter().filter(|user| !user.is("tensor.dim")).flat_map(Op::operands);
    let definition = root.definition_of(value);
    let is_local = definition.map_or(block.arguments().contains(&value), |op| op.block() == block);
    if !is_local || uses.filter(|operand| *operand == value).count() != 1 {
        return false;
    }
    match (definition, &sources(root, value)[..]) {
        _ if owned.contains(&value.id()) => true,
        (Some(copy), _) if copy.is(kernel::PLACEHOLDER) => true,
        // The runtime passes a copy of an argument that is updated, unless that is a result too.
        (Some(op), _) if op.is("hal.tensor.import") => {
            !root.users_of(op.operand(0)).iter().any(|it| it.is("util.return"))
        }
        (Some(op), &[(user, position)]) if user == op => is_exclusive(root, block, op.operand(position), owned),
        _ => false,
    }
}
