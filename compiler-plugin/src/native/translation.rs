//! Walks a function, and takes the ops that have regions itself.

use super::{
    arithmetic, calls, indexing, products, shapes,
    values::{Described, Parts, obstacle, pack},
};
use crate::{
    ir::{Block, LocationId, Op, Result, Value as Source, ValueExt, source_position},
    legalize::{self, Window},
    placeholder,
};
use codegen::{BlockId, Builder, Direction, Element, Fold, ScalarOp, Type, View};
use manifest::Manifest;
use melior::ir::{TypeLike, ValueLike, r#type::TupleType};
use rustc_hash::FxHashMap;

struct Translator<'a> {
    builder: &'a mut Builder,
    manifest: &'a Manifest,
    refused_types: &'a [&'a str],
    values: FxHashMap<usize, Parts>,
    types: FxHashMap<usize, Option<Vec<Described>>>,
    locations: FxHashMap<LocationId, usize>,
}

/// An error is at the first op that has no native code.
pub fn translate(body: Block, builder: &mut Builder, manifest: &Manifest, refused_types: &[&str]) -> Result<BlockId> {
    let (values, types, locations) = Default::default();
    let mut this = Translator { builder, manifest, refused_types, values, types, locations };
    let ports = this.tensors(&body.arguments()).ok_or_else(|| obstacle(body.terminator()))?;
    let packed = this.builder.begin(&Vec::from_iter(ports.iter().map(Described::packed)));
    let arguments =
        Vec::from_iter(ports.iter().zip(packed).flat_map(|(port, packed)| port.unpack(this.builder, packed)));
    this.block(body, &arguments)?;
    let results =
        body.terminator().operands().iter().map(|result| pack(this.builder, &this.values[&result.id()])).collect();
    Ok(this.builder.end(results))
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

    fn tensors(&mut self, values: &[Source]) -> Option<Vec<Described>> {
        Some(values.iter().map(|value| self.described(value.r#type())).collect::<Option<Vec<_>>>()?.concat())
    }

    fn part_types(&mut self, values: &[Source]) -> Option<Vec<Type>> {
        Some(self.tensors(values)?.iter().flat_map(Described::parts).collect())
    }

    /// Deals out parts in a row.
    fn bind(&mut self, values: &[Source], mut parts: &[codegen::Value]) -> Option<()> {
        for value in values {
            let count = self.part_types(&[*value])?.len();
            self.values.insert(value.id(), parts.split_off(..count)?.to_vec());
        }
        Some(())
    }

    /// Gives the parts of what it returns, in a row.
    fn block(&mut self, block: Block, arguments: &[codegen::Value]) -> Result<Parts> {
        let (ops, end) = (block.ops(), block.terminator());
        self.bind(&block.arguments(), arguments).ok_or_else(|| obstacle(end))?;
        for &op in &ops[..ops.len() - 1] {
            self.locate(op);
            let (name, operands) =
                (op.name(), Vec::from_iter(op.operands().iter().map(|it| self.values[&it.id()].clone())));
            let results = self.tensors(&op.results()).ok_or_else(|| obstacle(op))?;
            let parts = match op.blocks()[..] {
                [] => self.plain(op, &name, &operands, &results),
                ref blocks => self.with_regions(op, &name, blocks, &operands, &results)?,
            };
            parts.and_then(|parts| self.bind(&op.results(), &parts)).ok_or_else(|| obstacle(op))?;
        }
        Ok(end.operands().iter().flat_map(|value| self.values[&value.id()].clone()).collect())
    }

    fn locate(&mut self, op: Op) {
        let add = || self.builder.add_location(source_position(op.location()).unwrap_or_default());
        let location = *self.locations.entry(LocationId::of(op.location())).or_insert_with(add);
        self.builder.set_location(location);
    }

    fn plain(&mut self, op: Op, name: &str, operands: &[Parts], results: &[Described]) -> Option<Parts> {
        if name == "stablehlo.get_tuple_element" {
            let tuple = TupleType::try_from(op.operand(0).r#type()).ok()?;
            let before = (0..op.integer("index")? as usize).map(|it| self.described(tuple.r#type(it).ok()?));
            let skipped = before.collect::<Option<Vec<_>>>()?.concat().iter().flat_map(Described::parts).count();
            return Some(operands[0][skipped..].to_vec());
        }
        let (builder, shape) =
            (&mut *self.builder, results.first().map(|it| it.part.shape.clone()).unwrap_or_default());
        Some(match name {
            legalize::KERNEL_PLACEHOLDER => calls::kernel(builder, op, operands, results)?.concat(),
            placeholder::NAME => calls::placeholder(builder, op, operands, results, self.manifest)?.concat(),
            "stablehlo.custom_call" => calls::foreign(builder, op, operands, results)?.concat(),
            "stablehlo.tuple" => operands.concat(),
            "stablehlo.optimization_barrier" => {
                operands.concat().into_iter().map(|part| builder.barrier(part)).collect()
            }
            "stablehlo.dynamic_slice" => {
                indexing::dynamic_slice(builder, &operands[0], &operands[1..].concat(), &shape)
            }
            "stablehlo.dynamic_update_slice" => {
                indexing::dynamic_update_slice(builder, &operands[0], &operands[1], &operands[2..].concat())
            }
            "stablehlo.gather" => indexing::gather(builder, op, &operands[0], operands[1][0], &shape),
            "stablehlo.dot" | "stablehlo.dot_general" | "stablehlo.convolution" => {
                vec![products::translate(builder, op, [operands[0][0], operands[1][0]], &results[0].part)?]
            }
            // The first pass on collectives makes these.
            "arith.constant" if !op.result(0).r#type().is_tensor() => {
                vec![builder.whole_number(results[0].part.element, op.integer("value")?.into())]
            }
            "tensor.cast" | "tensor.from_elements" | "flow.tensor.splat" if operands.len() == 1 => {
                operands[0].iter().map(|part| builder.spread(*part, &shape)).collect()
            }
            "tensor.extract" => {
                let element = indexing::dynamic_slice(
                    builder,
                    &operands[0],
                    &operands[1..].concat(),
                    &vec![1; operands.len() - 1],
                );
                element.into_iter().map(|part| builder.reshape(part, &[])).collect()
            }
            "tensor.extract_slice" => {
                let (lengths, mut dynamic) = (op.list("static_sizes")?, operands[1..].iter());
                op.list("static_strides")?.iter().all(|stride| *stride == 1).then_some(())?;
                let start = |it: i64| {
                    if it < 0 { Some(dynamic.next()?[0]) } else { Some(builder.whole_number(Element::I64, it.into())) }
                };
                let starts = op.signed_list("static_offsets")?.into_iter().map(start).collect::<Option<Vec<_>>>()?;
                let slice = indexing::dynamic_slice(builder, &operands[0], &starts, &lengths);
                slice.into_iter().map(|part| builder.reshape(part, &shape)).collect()
            }
            _ => {
                let (name, result) = (name.strip_prefix("stablehlo.")?, results.first()?);
                shapes::translate(builder, op, name, operands, result)
                    .or_else(|| arithmetic::translate(builder, op, name, operands, result))?
            }
        })
    }

    fn with_regions(
        &mut self,
        op: Op,
        name: &str,
        blocks: &[Block],
        operands: &[Parts],
        results: &[Described],
    ) -> Result<Option<Parts>> {
        let (all, count) = (operands.concat(), results.len());
        let types = Vec::from_iter(results.iter().flat_map(Described::parts));
        let promoted = |this: &mut Self, first: usize| {
            Vec::from_iter(
                operands[first..]
                    .iter()
                    .zip(results)
                    .flat_map(|(it, result)| arithmetic::convert(this.builder, it, result)),
            )
        };
        Ok(Some(match name {
            "stablehlo.while" => {
                let state = self.builder.begin(&types);
                let goes_on = self.block(blocks[0], &state)?[0];
                self.builder.exit_unless(goes_on);
                let next = self.block(blocks[1], &state)?;
                self.end_loop(op, &all, &next)
            }
            "scf.for" => {
                let state = self.builder.begin(&[vec![self.builder[all[0]].clone()], types].concat());
                let goes_on = self.builder.apply(ScalarOp::Compare(Direction::Lt), &[state[0], all[1]]);
                self.builder.exit_unless(goes_on);
                let next =
                    [vec![self.builder.apply(ScalarOp::Add, &[state[0], all[2]])], self.block(blocks[0], &state)?]
                        .concat();
                self.end_loop(op, &[&all[..1], &all[3..]].concat(), &next).split_off(1)
            }
            "stablehlo.if" | "stablehlo.case" => {
                let mut branches = Vec::new();
                for &block in blocks {
                    self.builder.begin_branch();
                    let yields = self.block(block, &[])?;
                    branches.push(self.builder.end_with_state(&yields));
                }
                if name == "stablehlo.if" {
                    branches.reverse();
                }
                let index = self.builder.convert(all[0], Element::I32);
                self.builder.case(index, branches)
            }
            "stablehlo.map"
                if blocks[0].can_lift()
                    && !blocks[0]
                        .ops()
                        .iter()
                        .any(|it| it.is("stablehlo.reshape") || it.is("stablehlo.broadcast_in_dim")) =>
            {
                self.block(blocks[0], &all)?
                    .into_iter()
                    .map(|part| self.builder.spread(part, &types[0].shape))
                    .collect()
            }
            "stablehlo.reduce" => {
                let (inputs, starts, fold) = (promoted(self, 0), promoted(self, count), self.fold(op, blocks[0])?);
                let axes = op.list("dimensions").unwrap_or_default();
                self.builder.reduce(&inputs, &starts, &axes, fold)
            }
            "stablehlo.reduce_window" => {
                let (inputs, starts, fold, window) =
                    (promoted(self, 0), promoted(self, count), self.fold(op, blocks[0])?, Window::of(op));
                let windows = Vec::from_iter(
                    inputs.iter().zip(&starts).map(|(it, start)| self.windows(*it, *start, &window, &types[0].shape)),
                );
                self.builder.reduce(&windows, &starts, &Vec::from_iter(0..window.lengths.len()), fold)
            }
            "stablehlo.scatter" => {
                let (arrays, updates) = (promoted(self, 0), promoted(self, count + 1));
                let replaces = blocks[0].terminator().operands() == blocks[0].arguments()[count..];
                let fold = if replaces { None } else { Some(self.fold(op, blocks[0])?) };
                indexing::scatter(self.builder, op, &arrays, operands[count][0], &updates, fold)
            }
            _ => return Ok(None),
        }))
    }

    fn end_loop(&mut self, op: Op, starts: &[codegen::Value], next: &[codegen::Value]) -> Parts {
        let body = self.builder.end_with_state(next);
        self.locate(op);
        self.builder.repeat(starts, body)
    }

    fn fold(&mut self, op: Op, block: Block) -> Result<Fold> {
        let types = self.part_types(&block.arguments()).ok_or_else(|| obstacle(op))?;
        let parameters = self.builder.begin(&types);
        let yields = self.block(block, &parameters)?;
        let block = self.builder.end(yields);
        self.locate(op);
        self.builder.is_on_scalars(block).then(|| self.builder.fold_of(block)).ok_or_else(|| obstacle(op))
    }

    /// A view with the axes of a window, and then those along which the windows are listed.
    fn windows(
        &mut self,
        input: codegen::Value,
        fill: codegen::Value,
        window: &Window,
        listed: &[usize],
    ) -> codegen::Value {
        let (rank, padded) = (listed.len(), shapes::pad(self.builder, input, fill, &window.edges));
        let mut view = View::along((0..rank).map(|_| None), 2 * rank);
        for axis in 0..rank {
            (view.steps[axis][axis], view.steps[rank + axis][axis]) =
                (window.dilations[axis] as i64, window.strides[axis] as i64);
        }
        self.builder.view(padded, view, &[&window.lengths, listed].concat())
    }
}
