//! Merges independent small exchanges of one kind, group and type into one.
//!
//! Reducers work element by element, so merging changes no result's bits.

use crate::{
    ir::{Builder, Op, Shaped, Size, Value, ValueExt},
    legalize,
    placeholder::{Exchange, Join, Placeholder, wire_scalar},
};
use codegen::combining::{MOST_BYTES, MOST_MEMBERS, MOST_NODES_SEARCHED};
use manifest::Manifest;
use melior::ir::ValueLike;
use std::collections::HashSet;

/// An exchange whose operand and result are `[members or 1, width]` without any rearranging.
struct Candidate<'c> {
    op: Op<'c>,
    /// With every axis set to 0, so that candidates compare equal.
    exchange: Exchange,
    operand_rows: usize,
    result_rows: usize,
    width: usize,
}

impl<'c> Candidate<'c> {
    fn of(op: Op<'c>, manifest: &Manifest) -> Option<Self> {
        let Placeholder::Exchange(mut exchange) = Placeholder::of(op)? else { return None };
        let (operand, result) = (Shaped::of(op.operand(0)), Shaped::of(op.result(0)));
        let (scalar, lanes) = wire_scalar(&operand, exchange.unsigned)?;
        let longest = operand.element_count()?.max(result.element_count()?);
        let is_leading = |tensor: &Shaped, axis: usize| tensor.shape[..axis].iter().all(|length| *length == Some(1));
        if !(1..=MOST_BYTES).contains(&(longest * lanes * scalar.bytes()))
            || exchange.split_axis.is_some_and(|axis| !is_leading(&operand, axis))
            || matches!(exchange.join, Some(Join::Concatenate(axis)) if !is_leading(&result, axis))
        {
            return None;
        }
        let rows =
            |is_cut| if is_cut { manifest.groupings[exchange.grouping].group_size(manifest.grid) } else { Some(1) };
        let (operand_rows, result_rows) = (rows(exchange.split_axis.is_some())?, rows(exchange.join.is_some())?);
        exchange.split_axis = exchange.split_axis.map(|_| 0);
        exchange.join = exchange.join.map(|_| Join::Concatenate(0));
        Some(Self { op, exchange, operand_rows, result_rows, width: operand.element_count()? / operand_rows })
    }

    fn can_join(&self, other: &Self) -> bool {
        self.exchange == other.exchange
            && Shaped::of(self.op.operand(0)).element == Shaped::of(other.op.operand(0)).element
            && self.op.operands()[1..] == other.op.operands()[1..]
    }
}

pub fn merge_small_exchanges(module: Op, manifest: &Manifest) {
    let mut merged = HashSet::new();
    let mut replaced = Vec::new();
    for (op, _) in Placeholder::all_in(module) {
        let Some(first) = Candidate::of(op, manifest).filter(|_| !merged.contains(&op.id())) else { continue };
        let (members, dependents) = gather(first, manifest, &merged);
        if members.len() > 1 {
            merge(&members, &dependents);
            merged.extend(members.iter().map(|member| member.op.id()));
            replaced.extend(members.into_iter().map(|member| member.op));
        }
    }
    replaced.into_iter().for_each(Op::erase);
}

/// The candidates that can join `first`, and the ops among them that need one of their results.
fn gather<'c>(first: Candidate<'c>, manifest: &Manifest, merged: &HashSet<usize>) -> (Vec<Candidate<'c>>, Vec<Op<'c>>) {
    let mut pending: HashSet<usize> = HashSet::from([first.op.result(0).id()]);
    let (following, mut members) = (first.op.following(), vec![first]);
    let (mut dependents, mut dependents_before_last) = (Vec::new(), 0);
    for op in following.take(MOST_NODES_SEARCHED).filter(|op| !merged.contains(&op.id())) {
        if op.walk().flat_map(|inner| inner.operands()).any(|operand| pending.contains(&operand.id())) {
            if !can_be_delayed(op) {
                break;
            }
            dependents.push(op);
        } else if let Some(member) = Candidate::of(op, manifest).filter(|it| it.can_join(&members[0])) {
            members.push(member);
            dependents_before_last = dependents.len();
            if members.len() == MOST_MEMBERS {
                break;
            }
        } else {
            continue;
        }
        pending.extend(op.results().into_iter().map(ValueExt::id));
    }
    dependents.truncate(dependents_before_last);
    (members, dependents)
}

fn can_be_delayed(op: Op) -> bool {
    const PURE: [&str; 7] = ["arith.", "complex.", "flow.tensor.", "linalg.", "iree_linalg_ext.", "math.", "tensor."];
    matches!(Placeholder::of(op), Some(Placeholder::Exchange(_)))
        || op.is(legalize::KERNEL_PLACEHOLDER)
        || PURE.iter().any(|dialect| op.name().starts_with(dialect))
}

/// Puts one exchange where the last member is, and `dependents` after it. The members are left unused.
fn merge<'c>(members: &[Candidate<'c>], dependents: &[Op<'c>]) {
    let (first, last) = (&members[0], &members[members.len() - 1]);
    let builder = Builder::before(last.op).at_location(first.op.location());
    let tensor = Shaped::of(first.op.operand(0));
    let matrix = |rows, width| tensor.with_shape([Some(rows), Some(width)]).to_type();
    let reshape =
        |value: Value<'c>, to| builder.op("flow.tensor.reshape", &[]).segments(&[&[value], &[], &[]]).value(to);
    let columns = members.iter().scan(0, |end, member| {
        *end += member.width;
        Some((member, [0, *end - member.width].map(Size::Static)))
    });
    let total = members.iter().map(|member| member.width).sum();

    let mut packed = builder.op("tensor.empty", &[]).value(matrix(first.operand_rows, total));
    for (member, offsets) in columns.clone() {
        let piece = reshape(member.op.operand(0), matrix(member.operand_rows, member.width));
        packed = builder.slice(
            &[piece, packed],
            &offsets,
            &[member.operand_rows, member.width].map(Size::Static),
            packed.r#type(),
        );
    }
    let operands = [&[packed], &first.op.operands()[1..]].concat();
    let whole =
        Placeholder::Exchange(first.exchange.clone()).insert(builder, &operands, &[matrix(first.result_rows, total)]);
    for (member, offsets) in columns {
        let sizes = [member.result_rows, member.width];
        let piece = builder.slice(&[whole.result(0)], &offsets, &sizes.map(Size::Static), matrix(sizes[0], sizes[1]));
        member.op.result(0).replace_uses(reshape(piece, member.op.result(0).r#type()));
    }
    dependents.iter().for_each(|op| op.move_before(last.op));
}
