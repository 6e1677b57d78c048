//! Handles to operations, blocks and values inside the module being rewritten.
//!
//! MLIR owns the IR, so handles are `Copy`. One must not be used after [`Op::erase`].

use super::{Diagnostic, Result};
use melior::{
    Context,
    ir::{
        Attribute, BlockLike, BlockRef, Location, Module, OperationRef, Region, RegionLike, Type, ValueLike,
        attribute::{AttributeLike, IntegerAttribute, StringAttribute},
        operation::{OperationLike, OperationMutLike, OperationRefMut},
    },
    pass::PassManager,
    utility::parse_pass_pipeline,
};
use mlir_sys as sys;
use std::{fmt::Display, iter::successors, mem::ManuallyDrop};

pub type Value<'c> = melior::ir::Value<'c, 'c>;

#[derive(Clone, Copy)]
pub struct Op<'c> {
    pub context: &'c Context,
    pub(super) inner: OperationRef<'c, 'c>,
}

#[derive(Clone, Copy)]
pub struct Block<'c> {
    context: &'c Context,
    pub(super) inner: BlockRef<'c, 'c>,
}

impl PartialEq for Op<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl PartialEq for Block<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl<'c> Op<'c> {
    /// # Safety
    /// `raw` must be an operation in `context` that stays alive for `'c`, or until it is erased.
    pub unsafe fn from_raw(context: &'c Context, raw: sys::MlirOperation) -> Self {
        // SAFETY: guaranteed by the caller.
        Self { context, inner: unsafe { OperationRef::from_raw(raw) } }
    }

    fn wrap(self, inner: OperationRef<'c, 'c>) -> Self {
        Self { inner, ..self }
    }

    fn mutable(self) -> OperationRefMut<'c, 'c> {
        // SAFETY: a pass has exclusive access to its module.
        unsafe { OperationRefMut::from_raw(self.inner.to_raw()) }
    }

    /// A key for maps and sets.
    pub fn id(self) -> usize {
        self.inner.to_raw().ptr as usize
    }

    pub fn name(self) -> String {
        self.inner.name().as_string_ref().as_str().unwrap_or_default().to_owned()
    }

    pub fn is(self, name: &str) -> bool {
        self.inner.name().as_string_ref().as_str() == Ok(name)
    }

    pub fn location(self) -> Location<'c> {
        self.inner.location()
    }

    /// An error at this op. `message` continues the sentence "'name' op …".
    pub fn error(self, message: impl Display) -> Diagnostic<'c> {
        Diagnostic { location: self.location(), message: format!("'{}' op {message}", self.name()) }
    }

    pub fn operands(self) -> Vec<Value<'c>> {
        self.inner.operands().collect()
    }

    pub fn results(self) -> Vec<Value<'c>> {
        self.inner.results().map(Into::into).collect()
    }

    pub fn operand(self, index: usize) -> Value<'c> {
        self.inner.operand(index).expect("the op was verified")
    }

    pub fn result(self, index: usize) -> Value<'c> {
        self.inner.result(index).expect("the op was verified").into()
    }

    pub fn set_operands(self, operands: &[Value<'c>]) {
        self.mutable().set_operands(operands);
    }

    pub fn attribute(self, name: &str) -> Option<Attribute<'c>> {
        self.inner.attribute(name).ok()
    }

    pub fn attributes(self) -> Vec<(String, Attribute<'c>)> {
        let named =
            |(name, value): (melior::ir::Identifier, _)| Some((name.as_string_ref().as_str().ok()?.into(), value));
        self.inner.attributes().filter_map(named).collect()
    }

    pub fn integer(self, name: &str) -> Option<i64> {
        let attribute = IntegerAttribute::try_from(self.attribute(name)?).ok()?;
        // The C API has a separate accessor for each signedness; the printed form covers them all.
        attribute.to_string().split(' ').next()?.parse().ok()
    }

    pub fn string(self, name: &str) -> Option<&'c str> {
        Some(StringAttribute::try_from(self.attribute(name)?).ok()?.value())
    }

    /// Whether a unit or boolean attribute is set.
    pub fn flag(self, name: &str) -> bool {
        self.attribute(name).is_some_and(|attribute| attribute.is_unit() || attribute.to_string() == "true")
    }

    pub fn set_attribute(self, name: &str, value: Attribute<'c>) {
        self.mutable().set_attribute(name, value);
    }

    pub fn verify(self) -> bool {
        self.inner.verify()
    }

    pub fn is_public(self) -> bool {
        self.string("sym_visibility").is_none_or(|visibility| visibility == "public")
    }

    pub fn block(self) -> Block<'c> {
        Block { context: self.context, inner: self.inner.block().expect("the op is in the module") }
    }

    pub fn parent(self) -> Option<Self> {
        self.inner.parent_operation().map(|inner| self.wrap(inner))
    }

    /// The enclosing ops, innermost first.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        successors(self.parent(), |op| op.parent())
    }

    /// The ops after this one in its block.
    pub fn following(self) -> impl Iterator<Item = Self> {
        let next = |op: &Self| op.inner.next_in_block().map(|inner| op.wrap(inner));
        successors(next(&self), next)
    }

    pub fn is_before_in_block(self, other: Self) -> bool {
        self.inner.is_before_in_block(other.inner)
    }

    /// This op or the ancestor of it that sits directly in `block`.
    pub fn within(self, block: Block<'c>) -> Option<Self> {
        successors(Some(self), |op| op.parent()).find(|op| op.inner.block() == Some(block.inner))
    }

    /// The blocks of all regions, in order.
    pub fn blocks(self) -> Vec<Block<'c>> {
        let blocks = self.inner.regions().flat_map(|region| successors(region.first_block(), |b| b.next_in_region()));
        blocks.map(|inner| Block { context: self.context, inner }).collect()
    }

    /// This op and all nested in it, in program order.
    pub fn walk(self) -> Vec<Self> {
        let (mut all, mut pending) = (Vec::new(), vec![self]);
        while let Some(op) = pending.pop() {
            all.push(op);
            pending.extend(op.blocks().into_iter().flat_map(Block::ops).rev());
        }
        all
    }

    pub fn find_all(self, name: &str) -> Vec<Self> {
        self.walk().into_iter().filter(|op| op.is(name)).collect()
    }

    pub fn move_before(self, other: Self) {
        self.mutable().move_before(other.inner);
    }

    /// Moves the bodies out of this op's regions.
    pub fn take_regions(self) -> Vec<Region<'c>> {
        let take = |source: melior::ir::RegionRef| {
            let region = Region::new();
            // SAFETY: both regions are live and distinct.
            unsafe { sys::mlirRegionTakeBody(region.to_raw(), source.to_raw()) };
            region
        };
        self.inner.regions().map(take).collect()
    }

    /// Copies of this op's regions.
    pub fn clone_regions(self) -> Vec<Region<'c>> {
        // SAFETY: the clone is ours alone, and is destroyed once it is empty.
        let clone = unsafe { Self::from_raw(self.context, sys::mlirOperationClone(self.inner.to_raw())) };
        let regions = clone.take_regions();
        clone.erase();
        regions
    }

    pub fn replace_with(self, values: &[Value<'c>]) {
        let results = self.results();
        assert_eq!(results.len(), values.len());
        results.iter().zip(values).for_each(|(old, new)| old.replace_uses(*new));
        self.erase();
    }

    pub fn erase(self) {
        assert!(self.results().iter().all(|result| !result.is_used()));
        // SAFETY: nothing in the IR refers to the op any more.
        unsafe { sys::mlirOperationDestroy(self.inner.to_raw()) }
    }

    /// Parses top-level ops, and puts them at the start of this module.
    pub fn prepend_source(self, source: &str) -> Result<'c> {
        let parsed = Module::parse(self.context, source).ok_or_else(|| self.error("cannot take our generated code"))?;
        // SAFETY: the handle is only used while `parsed` lives.
        let parsed_op = unsafe { Self::from_raw(self.context, parsed.as_operation().to_raw()) };
        for op in parsed_op.blocks()[0].ops().into_iter().rev() {
            self.blocks()[0].inner.insert_operation(0, (*op.inner).clone());
        }
        Ok(())
    }

    /// Runs registered passes on this module, and says whether they succeeded.
    pub fn run_pipeline(self, passes: &str) -> bool {
        // SAFETY: the module is only borrowed, so it must not be dropped.
        let mut module =
            ManuallyDrop::new(unsafe { Module::from_raw(sys::mlirModuleFromOperation(self.inner.to_raw())) });
        let manager = PassManager::new(self.context);
        parse_pass_pipeline(manager.as_operation_pass_manager(), &format!("builtin.module({passes})")).is_ok()
            && manager.run(&mut module).is_ok()
    }
}

impl<'c> Block<'c> {
    pub fn ops(self) -> Vec<Op<'c>> {
        let ops = successors(self.inner.first_operation(), |op| op.next_in_block());
        ops.map(|inner| Op { context: self.context, inner }).collect()
    }

    pub fn terminator(self) -> Op<'c> {
        Op { context: self.context, inner: self.inner.terminator().expect("the block was verified") }
    }

    pub fn arguments(self) -> Vec<Value<'c>> {
        (0..self.inner.argument_count()).filter_map(|index| self.inner.argument(index).ok()).map(Into::into).collect()
    }

    pub fn add_argument(self, of_type: Type<'c>) -> Value<'c> {
        self.inner.add_argument(of_type, Location::unknown(self.context))
    }

    pub fn erase_argument(self, index: usize) {
        assert!(!self.arguments()[index].is_used());
        // SAFETY: the argument has no uses.
        unsafe { self.inner.erase_argument(index) }
    }
}

pub trait ValueExt<'c>: Copy {
    /// A key for maps and sets.
    fn id(self) -> usize;
    fn is_used(self) -> bool;
    fn replace_uses(self, with: Self);
    fn users(self, context: &'c Context) -> Vec<Op<'c>>;
    fn defining_op(self, context: &'c Context) -> Option<Op<'c>>;
}

impl<'c> ValueExt<'c> for Value<'c> {
    fn id(self) -> usize {
        self.to_raw().ptr as usize
    }

    fn is_used(self) -> bool {
        // SAFETY: the value is live.
        unsafe { !sys::mlirOpOperandIsNull(sys::mlirValueGetFirstUse(self.to_raw())) }
    }

    fn replace_uses(self, with: Self) {
        // SAFETY: both values are live.
        unsafe { sys::mlirValueReplaceAllUsesOfWith(self.to_raw(), with.to_raw()) }
    }

    fn users(self, context: &'c Context) -> Vec<Op<'c>> {
        let mut users = Vec::new();
        // SAFETY: the value is live, and its use list does not change during the loop.
        unsafe {
            let mut operand = sys::mlirValueGetFirstUse(self.to_raw());
            while !sys::mlirOpOperandIsNull(operand) {
                users.push(Op::from_raw(context, sys::mlirOpOperandGetOwner(operand)));
                operand = sys::mlirOpOperandGetNextUse(operand);
            }
        }
        users
    }

    fn defining_op(self, context: &'c Context) -> Option<Op<'c>> {
        // SAFETY: a live result has a live owner.
        self.is_operation_result().then(|| unsafe { Op::from_raw(context, sys::mlirOpResultGetOwner(self.to_raw())) })
    }
}
