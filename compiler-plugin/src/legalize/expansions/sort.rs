//! Sorts go to a kernel, where the comparator only orders by keys. IREE's sort takes quadratic time, and
//! keeps results that are not used on its small stack.

use super::short_sort;
use crate::{
    ir::{Block, Kind, Op, Rewrite, Shaped, Tensor, Value, ValueExt},
    legalize::kernel::{self, Call},
};
use manifest::{Kernel, SortKey};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.sort"], apply };

/// Workers divide a line by its first key, which may have few values. So a long one is sorted by each key, from the last.
const SHORTEST_LINE_KEY_BY_KEY: usize = 1 << 16;

pub fn axis_of(sort: Op) -> usize {
    sort.integer("dimension").unwrap_or(-1).rem_euclid(sort.tensor(0).rank().max(1) as i64) as usize
}

/// Sorts `values` by `keys`, and gives as many of each as `types` have room for. Only the last axis can be cut short.
pub fn by_keys<'c>(
    keys: &[(Tensor<'c>, SortKey)],
    values: &[Tensor<'c>],
    axis: usize,
    types: &[melior::ir::Type<'c>],
) -> Vec<Tensor<'c>> {
    let (last, is_static) = (keys[0].0.rank() - 1, keys[0].0.shaped().element_count().is_some());
    if let [(key, order)] = *keys
        && let Some(sorted) = is_static.then(|| short_sort::by_exchanges(key, order, values, axis)).flatten()
    {
        let kept = Shaped::of_type(types[0]).and_then(|it| it.shape[axis]).expect("it is static");
        return sorted.into_iter().map(|it| it.slice(axis, 0..kept, 1)).collect();
    } else if axis != last && is_static {
        // Transposes fuse with their neighbours, and the kernel is far faster along the last axis.
        let mut order = Vec::from_iter(0..=last);
        order.swap(axis, last);
        let keys = Vec::from_iter(keys.iter().map(|(key, sort_key)| (key.transpose(&order), *sort_key)));
        let values = Vec::from_iter(values.iter().map(|value| value.transpose(&order)));
        let sorted = by_keys(&keys, &values, last, &Tensor::types(&values));
        return sorted.into_iter().map(|it| it.transpose(&order)).collect();
    }
    if let [ref earlier @ .., (key, order)] = *keys
        && is_static
        && !earlier.is_empty()
        && key.shape()[axis] >= SHORTEST_LINE_KEY_BY_KEY
    {
        let carried = Vec::from_iter(earlier.iter().map(|it| it.0).chain(values.iter().copied()));
        let sorted = by_keys(&[(key, order)], &carried, axis, &Tensor::types(&carried));
        let earlier = Vec::from_iter(sorted.iter().zip(earlier).map(|(key, (_, order))| (*key, *order)));
        return by_keys(&earlier, &sorted[earlier.len()..], axis, types);
    }
    let is_tiny_float = |key: &Tensor| key.element().kind == Kind::Float && key.element().bits < 16;
    let (keys, orders): (Vec<_>, _) =
        keys.iter().map(|&(key, order)| (if is_tiny_float(&key) { key.at_least_f32() } else { key }, order)).unzip();
    Call::new(Kernel::Sort(orders), &[&keys[..], values].concat()).batched(axis).results(types)
}

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let (comparator, operands) = (Comparator(op.blocks()[0]), op.tensors());
    (kernel::can_replace(op) && comparator.0.can_lift()).then_some(())?;
    let (keys, orders): (Vec<_>, Vec<_>) = comparator.keys(comparator.0.terminator().operand(0))?.into_iter().unzip();
    let pairs: Vec<Tensor> = operands.iter().flat_map(|operand| [*operand; 2]).collect();
    let keys: Vec<_> = comparator.0.lift_values(&pairs, &keys).into_iter().zip(orders).collect();

    // A result that nothing uses need not be sorted.
    let is_used = |index: &usize| op.result(*index).is_used();
    let values: Vec<Tensor> = (0..operands.len()).filter(is_used).map(|index| operands[index]).collect();
    let mut sorted = by_keys(&keys, &values, axis_of(op), &Tensor::types(&values)).into_iter();
    (0..operands.len()).map(|index| if is_used(&index) { sorted.next() } else { Some(operands[index]) }).collect()
}

/// Its arguments are each operand's first element and its second, in turn.
struct Comparator<'c>(Block<'c>);

impl<'c> Comparator<'c> {
    fn definition(&self, value: Value<'c>) -> Option<Op<'c>> {
        self.0.terminator().definition_of(value).filter(|op| op.block() == self.0)
    }

    /// The keys that `precedes` compares, most significant first, as computed from the first element.
    fn keys(&self, precedes: Value<'c>) -> Option<Vec<(Value<'c>, SortKey)>> {
        let op = self.definition(precedes)?;
        match (op.name().as_str(), &op.operands()[..]) {
            ("stablehlo.or", &[decides, tie]) => {
                let tie = self.definition(tie).filter(|op| op.is("stablehlo.and"))?;
                self.with_later_keys(decides, tie.operand(0), tie.operand(1))
            }
            ("stablehlo.select", &[is_equal, rest, decides]) => self.with_later_keys(decides, is_equal, rest),
            _ => {
                let (key, is_swapped, total_order) = self.comparison(precedes, &["LT", "LE", "GT", "GE"])?;
                let descending = op.case("comparison_direction")?.starts_with('G') != is_swapped;
                Some(vec![(key, SortKey { descending, total_order })])
            }
        }
    }

    fn with_later_keys(
        &self,
        decides: Value<'c>,
        is_equal: Value<'c>,
        rest: Value<'c>,
    ) -> Option<Vec<(Value<'c>, SortKey)>> {
        self.comparison(decides, &["LT", "GT"])?;
        let ((tied, _, total_order), first) = (self.comparison(is_equal, &["EQ"])?, self.keys(decides)?);
        (tied == first[0].0 && total_order == first[0].1.total_order).then_some([first, self.keys(rest)?].concat())
    }

    /// If `value` compares one key of the two elements: the first's, whether that is on the right, and
    /// whether the order is total.
    fn comparison(&self, value: Value<'c>, directions: &[&str]) -> Option<(Value<'c>, bool, bool)> {
        let op = self.definition(value).filter(|op| op.is("stablehlo.compare"))?;
        directions.contains(&op.case("comparison_direction")?.as_str()).then_some(())?;
        let (left, right) = (op.operand(0), op.operand(1));
        let is_swapped = [(left, right), (right, left)].iter().position(|&(a, b)| self.mirrors(a, b))? == 1;
        let total_order = op.case("compare_type").is_some_and(|it| it == "TOTALORDER");
        (op.tensor(0).element().kind != Kind::Complex).then_some((
            if is_swapped { right } else { left },
            is_swapped,
            total_order,
        ))
    }

    /// Whether `second` is to the second element what `first` is to the first.
    fn mirrors(&self, first: Value<'c>, second: Value<'c>) -> bool {
        let arguments = self.0.arguments();
        match (self.definition(first), self.definition(second)) {
            (Some(a), Some(b)) => {
                (a.name(), a.attributes(), a.result_types()) == (b.name(), b.attributes(), b.result_types())
                    && a.operands().into_iter().zip(b.operands()).all(|(a, b)| self.mirrors(a, b))
            }
            _ if arguments.contains(&first) => arguments.chunks(2).any(|pair| pair == [first, second]),
            _ => first == second,
        }
    }
}
