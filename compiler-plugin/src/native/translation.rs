//! Walks a function, and takes the ops that have regions itself.

use super::{
    arithmetic, calls, element_loops,
    indexing::{self, Placement},
    products, shapes,
    values::{Described, Parts, obstacle, pack, unknown_type},
};
use crate::{
    ir::{Block, LocationId, Op, Result, Value as Source, ValueExt, source_position, users_position},
    legalize::{self, Window},
    placeholder,
};
use codegen::{BlockId, Builder, Direction, Element, Fold, Location, ScalarOp, Type, Update, Value};
use manifest::native::Work;
use melior::ir::{TypeLike, ValueLike, r#type::TupleType};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Translator<'a> {
    refused_types: &'a [&'a str],
    values: FxHashMap<usize, Parts>,
    types: FxHashMap<usize, Option<Vec<Described>>>,
    locations: FxHashMap<LocationId, usize>,
}

/// An error is at the first op that has no native code.
pub fn translate(function: Op, builder: &mut Builder, refused_types: &[&str]) -> Result<BlockId> {
    let (mut this, body) = (Translator { refused_types, ..Translator::default() }, function.blocks()[0]);
    let ports = this.tensors(function, &body.arguments())?;
    let packed = builder.begin(&Vec::from_iter(ports.iter().map(Described::packed)));
    let arguments = Vec::from_iter(ports.iter().zip(packed).flat_map(|(port, packed)| port.unpack(builder, packed)));
    this.block(builder, body, &arguments)?;
    let results = body.terminator().operands().iter().map(|result| pack(builder, &this.values[&result.id()])).collect();
    Ok(builder.end(results))
}

impl Translator<'_> {
    /// One for a tensor, and for a tuple those of its members.
    fn described(&mut self, of_type: melior::ir::Type) -> Option<Vec<Described>> {
        let key = of_type.to_raw().ptr as usize;
        if !self.types.contains_key(&key) {
            let described = match TupleType::try_from(of_type) {
                Ok(tuple) => (0..tuple.type_count())
                    .map(|it| self.described(tuple.r#type(it).ok()?))
                    .collect::<Option<Vec<_>>>()
                    .map(|it| it.concat()),
                Err(_) => Described::parse(&of_type.to_string(), self.refused_types).map(|it| vec![it]),
            };
            self.types.insert(key, described);
        }
        self.types[&key].clone()
    }

    /// Of some of the op's values.
    fn tensors(&mut self, op: Op, values: &[Source]) -> Result<Vec<Described>> {
        let each = values.iter().map(|value| self.described(value.r#type()).ok_or_else(|| unknown_type(op, *value)));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    fn part_types(&mut self, op: Op, values: &[Source]) -> Result<Vec<Type>> {
        Ok(self.tensors(op, values)?.iter().flat_map(Described::parts).collect())
    }

    /// Deals out parts in a row.
    fn bind(&mut self, op: Op, values: &[Source], mut parts: &[Value]) -> Result {
        for value in values {
            let count = self.part_types(op, &[*value])?.len();
            self.values.insert(value.id(), parts.split_off(..count).ok_or_else(|| obstacle(op))?.to_vec());
        }
        Ok(())
    }

    /// Gives the parts of what it returns, in a row.
    fn block(&mut self, builder: &mut Builder, block: Block, arguments: &[Value]) -> Result<Parts> {
        let (ops, end) = (block.ops(), block.terminator());
        self.bind(end, &block.arguments(), arguments)?;
        for &op in &ops[..ops.len() - 1] {
            self.locate(builder, op);
            let operands = Vec::from_iter(op.operands().iter().map(|it| self.values[&it.id()].clone()));
            let results = self.tensors(op, &op.results())?;
            let parts = match op.blocks()[..] {
                [] => self.plain(builder, op, &operands, &results).ok_or_else(|| obstacle(op))?,
                ref blocks => self.with_regions(builder, op, blocks, &operands, &results)?,
            };
            self.bind(op, &op.results(), &parts)?;
        }
        Ok(end.operands().iter().flat_map(|value| self.values[&value.id()].clone()).collect())
    }

    fn locate(&mut self, builder: &mut Builder, op: Op) {
        let add = || {
            let [position, caller] =
                [source_position, users_position].map(|find| find(op.location()).unwrap_or_default());
            builder.add_location(Location { position, caller })
        };
        let location = *self.locations.entry(LocationId::of(op.location())).or_insert_with(add);
        builder.set_location(location);
    }

    fn plain(&mut self, builder: &mut Builder, op: Op, operands: &[Parts], results: &[Described]) -> Option<Parts> {
        let (name, shape) = (op.name(), results.first().map(|it| it.part.shape.clone()).unwrap_or_default());
        Some(match name.as_str() {
            legalize::KERNEL_PLACEHOLDER => calls::kernel(builder, op, operands, results)?.concat(),
            legalize::SEED => calls::call(builder, Work::Seed, operands, results).concat(),
            placeholder::NAME => calls::placeholder(builder, op, operands, results)?.concat(),
            "stablehlo.custom_call" => match legalize::gamma_function(op) {
                Some(name) => arithmetic::translate(builder, op, name, operands, &results[0])?,
                None => calls::foreign(builder, op, operands, results)?.concat(),
            },
            "stablehlo.tuple" => operands.concat(),
            "stablehlo.get_tuple_element" => {
                let tuple = TupleType::try_from(op.operand(0).r#type()).ok()?;
                let before = (0..op.integer("index")? as usize).map(|it| self.described(tuple.r#type(it).ok()?));
                let skipped = before.collect::<Option<Vec<_>>>()?.concat().iter().flat_map(Described::parts).count();
                operands[0][skipped..].to_vec()
            }
            "stablehlo.optimization_barrier" => {
                operands.concat().into_iter().map(|part| builder.barrier(part)).collect()
            }
            "stablehlo.dynamic_slice" => {
                let (array, starts) = operands.split_first()?;
                indexing::dynamic_slice(builder, array, &starts.concat(), &shape)
            }
            "stablehlo.dynamic_update_slice" => {
                let [array, update, starts @ ..] = operands else { return None };
                indexing::dynamic_update_slice(builder, array, update, &starts.concat())
            }
            "stablehlo.gather" => {
                let [array, indices] = operands else { return None };
                indexing::gather(builder, op, array, indices[0], &shape)
            }
            "stablehlo.dot" | "stablehlo.dot_general" | "stablehlo.convolution" => {
                let factors = operands.concat().try_into().ok()?;
                vec![products::translate(builder, op, factors, &results[0].part)?]
            }
            _ => match name.strip_prefix("stablehlo.") {
                Some(name) => shapes::translate(builder, op, name, operands, results.first()?)
                    .or_else(|| arithmetic::translate(builder, op, name, operands, &results[0]))?,
                None => around_collective(builder, op, operands, results.first()?)?,
            },
        })
    }

    fn with_regions(
        &mut self,
        builder: &mut Builder,
        op: Op,
        blocks: &[Block],
        operands: &[Parts],
        results: &[Described],
    ) -> Result<Parts> {
        let (name, all) = (op.name(), operands.concat());
        let types = Vec::from_iter(results.iter().flat_map(Described::parts));
        let promoted = |builder: &mut Builder, operands: &[Parts]| {
            Vec::from_iter(
                operands.iter().zip(results).flat_map(|(it, result)| arithmetic::convert(builder, it, result)),
            )
        };
        match name.as_str() {
            "stablehlo.while" => {
                let state = builder.begin(&types);
                let goes_on = self.block(builder, blocks[0], &state)?[0];
                builder.exit_unless(goes_on);
                let next = self.block(builder, blocks[1], &state)?;
                Ok(self.end_loop(builder, op, &all, &next))
            }
            "scf.for" => {
                let &[first, end, step, ref starts @ ..] = &all[..] else { return Err(op.bug()) };
                let state = builder.begin(&[vec![builder[first].clone()], types].concat());
                let goes_on = builder.apply(ScalarOp::Compare(Direction::Lt), &[state[0], end]);
                builder.exit_unless(goes_on);
                let next =
                    [vec![builder.apply(ScalarOp::Add, &[state[0], step])], self.block(builder, blocks[0], &state)?];
                Ok(self.end_loop(builder, op, &[&[first], starts].concat(), &next.concat()).split_off(1))
            }
            "stablehlo.if" | "stablehlo.case" => {
                let mut branches = Vec::new();
                for &block in blocks {
                    builder.begin_branch();
                    let yields = self.block(builder, block, &[])?;
                    branches.push(builder.end_with_state(&yields));
                }
                if name == "stablehlo.if" {
                    branches.reverse();
                }
                let index = builder.convert(all[0], Element::I32);
                Ok(builder.case(index, branches))
            }
            "stablehlo.map" if blocks[0].can_lift() && !blocks[0].ops().into_iter().any(Op::is_reshape) => {
                let parts = self.block(builder, blocks[0], &all)?;
                Ok(parts.into_iter().map(|part| builder.spread(part, &types[0].shape)).collect())
            }
            "stablehlo.map" => {
                element_loops::map(builder, &all, &types, &mut |builder, it| self.block(builder, blocks[0], it))
            }
            "stablehlo.reduce" => {
                let (inputs, starts) = operands.split_at(results.len());
                let (inputs, starts) = (promoted(builder, inputs), promoted(builder, starts));
                self.reduce(builder, op, &inputs, &starts, &op.list("dimensions").unwrap_or_default())
            }
            "stablehlo.reduce_window" => {
                let (inputs, starts) = operands.split_at(results.len());
                let (inputs, starts, window) = (promoted(builder, inputs), promoted(builder, starts), Window::of(op));
                let windows = inputs
                    .iter()
                    .zip(&starts)
                    .map(|(it, start)| shapes::windows(builder, *it, *start, &window, &types[0].shape));
                let windows = Vec::from_iter(windows);
                self.reduce(builder, op, &windows, &starts, &Vec::from_iter(0..window.lengths.len()))
            }
            "stablehlo.scatter" => {
                let (arrays, [indices, updates @ ..]) = operands.split_at(results.len()) else { return Err(op.bug()) };
                let (arrays, updates) = (promoted(builder, arrays), promoted(builder, updates));
                match indexing::place_updates(builder, op, &types[0].shape, indices[0], &updates) {
                    Some(placement) => self.scatter(builder, op, &arrays, &placement),
                    None => Ok(arrays),
                }
            }
            _ => Err(obstacle(op)),
        }
    }

    fn end_loop(&mut self, builder: &mut Builder, op: Op, starts: &[Value], next: &[Value]) -> Parts {
        let body = builder.end_with_state(next);
        self.locate(builder, op);
        builder.repeat(starts, body)
    }

    fn reduce(
        &mut self,
        builder: &mut Builder,
        op: Op,
        inputs: &[Value],
        starts: &[Value],
        axes: &[usize],
    ) -> Result<Parts> {
        match self.fold(builder, op)? {
            Some(fold) => Ok(builder.reduce(inputs, starts, axes, &fold)),
            None => element_loops::reduce(builder, inputs, starts, axes, &mut |builder, it| {
                self.block(builder, op.blocks()[0], it)
            }),
        }
    }

    fn scatter(&mut self, builder: &mut Builder, op: Op, arrays: &[Value], placement: &Placement) -> Result<Parts> {
        let body = op.blocks()[0];
        let replaces = body.terminator().operands() == body.arguments()[op.results().len()..];
        let fold = if replaces { None } else { self.fold(builder, op)? };
        if !replaces && fold.is_none() {
            return element_loops::scatter(builder, arrays, placement, &mut |builder, it| {
                self.block(builder, body, it)
            });
        }
        let Placement { ref updates, offsets, is_inside, ref strides, is_disjoint } = *placement;
        Ok(builder.update(Update { arrays, updates, offsets, is_inside, strides, fold: fold.as_ref(), is_disjoint }))
    }

    /// `None` if the op's region does more than elementwise ops on scalars.
    fn fold(&mut self, builder: &mut Builder, op: Op) -> Result<Option<Fold>> {
        let parameters = builder.begin(&self.part_types(op, &op.blocks()[0].arguments())?);
        let yields = self.block(builder, op.blocks()[0], &parameters)?;
        let block = builder.end(yields);
        self.locate(builder, op);
        Ok(builder.is_on_scalars(block).then(|| builder.fold_of(block)))
    }
}

/// The ops of other dialects that the first pass on collectives makes.
fn around_collective(builder: &mut Builder, op: Op, operands: &[Parts], result: &Described) -> Option<Parts> {
    let shape = &result.part.shape;
    let parts = match (op.name().as_str(), operands) {
        ("arith.constant", []) if !op.result(0).r#type().is_tensor() => {
            vec![builder.whole_number(result.part.element, op.integer("value")?.into())]
        }
        ("tensor.empty", []) => result.parts().into_iter().map(|part| builder.undefined(part)).collect(),
        ("tensor.cast" | "tensor.from_elements" | "flow.tensor.splat", [only]) => {
            only.iter().map(|part| builder.spread(*part, shape)).collect()
        }
        ("flow.tensor.reshape", [only]) => only.clone(),
        ("tensor.extract", [array, starts @ ..]) => {
            indexing::dynamic_slice(builder, array, &starts.concat(), &vec![1; starts.len()])
        }
        ("tensor.extract_slice", [array, dynamic @ ..]) => {
            let (lengths, mut dynamic) = (op.list("static_sizes")?, dynamic.iter());
            op.list("static_strides")?.iter().all(|stride| *stride == 1).then_some(())?;
            let start = |it: i64| {
                if it < 0 { Some(dynamic.next()?[0]) } else { Some(builder.whole_number(Element::I64, it.into())) }
            };
            let starts = op.signed_list("static_offsets")?.into_iter().map(start).collect::<Option<Vec<_>>>()?;
            indexing::dynamic_slice(builder, array, &starts, &lengths)
        }
        _ => return None,
    };
    Some(parts.into_iter().map(|part| builder.reshape(part, shape)).collect())
}
