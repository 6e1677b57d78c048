//! `rng_bit_generator`, which JAX's `rbg` keys use, as integer ops that give XLA's bits. Native code has no such op.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.rng_bit_generator"], apply };

/// Of Philox 4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
const ROUNDS: i128 = 10;
const MULTIPLIERS: [i128; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [i128; 2] = [0x9E37_79B9, 0xBB67_AE85];

fn apply(op: Op) -> Option<Vec<Tensor>> {
    op.is_static().then_some(())?;
    let (state, result) = (op.tensor(0), op.declared(1));
    let is_served = op.case("rng_algorithm")? != "THREE_FRY" && result.element().kind == Kind::Unsigned;
    (is_served && state.shape() == [2] && result.count() > 0).then_some(())?;
    let (wide, is_wide) = (state.element(), result.element().bits == 64);
    let blocks = result.count().div_ceil(if is_wide { 2 } else { 4 });

    // The counter has the key for its high half.
    let [key, count] = [0, 1].map(|index| state.slice(0, index..index + 1, 1));
    let (counter, next) = ([count, key], Tensor::concatenate(&[key, count + count.filled(blocks as i128)], 0));

    let each = |word| Tensor::broadcast(word, &[blocks], &[0]);
    let [low, high] = advanced(counter.map(each), state.builder.iota(&[blocks], 0, wide)).map(halves);
    let words = scrambled([low[0], low[1], high[0], high[1]], halves(each(key)));
    let columns = if is_wide { vec![joined(words[0], words[1]), joined(words[2], words[3])] } else { words.to_vec() };
    let rows = Tensor::concatenate(&Vec::from_iter(columns.iter().map(|it| it.reshape(&[blocks, 1]))), 1);
    let bits = rows.reshape(&[rows.count()]).slice(0, 0..result.count(), 1);
    Some(vec![next, bits.convert(result.element()).reshape(&result.shape())])
}

/// The low and the high word of a sum.
fn advanced<'c>([low, high]: [Tensor<'c>; 2], steps: Tensor<'c>) -> [Tensor<'c>; 2] {
    let sum = low + steps;
    [sum, sum.compare("LT", low).select(high + high.filled(1), high)]
}

fn halves(word: Tensor) -> [Tensor; 2] {
    [word, word.binary("shift_right_logical", word.filled(32))].map(|it| it.convert_to(Kind::Unsigned, 32))
}

fn joined<'c>(low: Tensor<'c>, high: Tensor<'c>) -> Tensor<'c> {
    let [low, high] = [low, high].map(|it| it.convert_to(Kind::Unsigned, 64));
    low | high.binary("shift_left", high.filled(32))
}

fn scrambled<'c>(counter: [Tensor<'c>; 4], key: [Tensor<'c>; 2]) -> [Tensor<'c>; 4] {
    (0..ROUNDS).fold(counter, |words, round| {
        let [first, second] = [0, 1].map(|it| {
            let wide = words[2 * it].convert_to(Kind::Unsigned, 64);
            halves(wide * wide.filled(MULTIPLIERS[it]))
        });
        let mixed = |high: Tensor<'c>, it: usize| {
            let key = key[it] + key[it].filled(round * KEY_STEPS[it] % (1 << 32));
            high.binary("xor", words[2 * it + 1]).binary("xor", key)
        };
        [mixed(second[1], 0), second[0], mixed(first[1], 1), first[0]]
    })
}
