//! Handles to operations, blocks and values inside the module being rewritten.

use super::diagnostic::{Diagnostic, Result, innermost, led_by_innermost};
use melior::{
    Context,
    ir::{
        Attribute, BlockLike, BlockRef, Location, Module, OperationRef, RegionLike, Type, ValueLike,
        operation::{OperationLike, OperationMutLike, OperationRefMut},
    },
};
use mlir_sys as sys;
use std::{cell::RefCell, fmt::Display, iter::successors, mem::ManuallyDrop};

const COMMUTATIVE: [&str; 7] = [
    "stablehlo.add",
    "stablehlo.multiply",
    "stablehlo.minimum",
    "stablehlo.maximum",
    "stablehlo.and",
    "stablehlo.or",
    "stablehlo.xor",
];

pub type Value<'c> = melior::ir::Value<'c, 'c>;

/// What has been erased, and is kept until no handle to it can be left.
pub(super) type Trash = RefCell<Vec<Discarded>>;

pub(super) enum Discarded {
    Op(sys::MlirOperation),
    Argument(sys::MlirValue),
}

#[derive(Clone, Copy)]
pub struct Op<'c> {
    pub context: &'c Context,
    trash: &'c Trash,
    pub(super) inner: OperationRef<'c, 'c>,
}

#[derive(Clone, Copy)]
pub struct Block<'c> {
    /// Any op of the same module.
    neighbour: Op<'c>,
    pub(super) inner: BlockRef<'c, 'c>,
}

/// A region that is not yet in an op. One that never gets there is leaked, since handles may point into it.
pub struct Region<'c>(pub(super) ManuallyDrop<melior::ir::Region<'c>>);

impl Region<'_> {
    pub fn empty() -> Self {
        Self(ManuallyDrop::new(melior::ir::Region::new()))
    }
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
    /// `raw` must be an operation in `context` that stays alive for `'c`, as must all around it.
    pub(super) unsafe fn from_raw(context: &'c Context, trash: &'c Trash, raw: sys::MlirOperation) -> Self {
        // SAFETY: guaranteed by the caller.
        Self { context, trash, inner: unsafe { OperationRef::from_raw(raw) } }
    }

    pub(super) fn wrap(self, inner: OperationRef<'c, 'c>) -> Self {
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

    pub fn lead_with_innermost_line(self) {
        let location = led_by_innermost(self.context, self.location());
        // SAFETY: the op is live.
        unsafe { sys::mlirOperationSetLocation(self.inner.to_raw(), location.to_raw()) }
    }

    /// An error at this op. `message` continues the sentence "'name' op …".
    pub fn error(self, message: impl Display) -> Diagnostic {
        let location = innermost(self.location()).unwrap_or(self.location());
        Diagnostic { location: location.to_raw(), message: format!("'{}' op {message}", self.name()) }
    }

    pub fn bug(self) -> Diagnostic {
        self.error("is where iree-collectives failed; this is a bug in the plugin")
    }

    pub fn operands(self) -> Vec<Value<'c>> {
        self.inner.operands().collect()
    }

    pub fn results(self) -> Vec<Value<'c>> {
        self.inner.results().map(Into::into).collect()
    }

    pub fn result_types(self) -> Vec<Type<'c>> {
        self.results().iter().map(ValueLike::r#type).collect()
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

    pub fn set_attribute(self, name: &str, value: Attribute<'c>) {
        self.mutable().set_attribute(name, value);
    }

    pub fn set_flag(self, name: &str) {
        self.set_attribute(name, Attribute::unit(self.context));
    }

    pub fn text(self) -> String {
        self.inner.to_string()
    }

    pub fn bytecode(self) -> Vec<u8> {
        unsafe extern "C" fn append(part: sys::MlirStringRef, bytes: *mut std::ffi::c_void) {
            // SAFETY: MLIR passes a valid string, and the vector below.
            unsafe {
                (*bytes.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(part.data.cast(), part.length))
            }
        }
        let mut bytes = Vec::new();
        // SAFETY: the op is live, and the callback ends with the call.
        unsafe { sys::mlirOperationWriteBytecode(self.inner.to_raw(), Some(append), (&raw mut bytes).cast()) };
        bytes
    }

    pub fn verify(self) -> bool {
        self.inner.verify()
    }

    pub fn block(self) -> Block<'c> {
        Block { neighbour: self, inner: self.inner.block().expect("the op is in the module") }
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
        blocks.map(|inner| Block { neighbour: self, inner }).collect()
    }

    /// This op and all that are nested in it now, in program order, less those erased along the way.
    pub fn walk(self) -> impl Iterator<Item = Self> + use<'c> {
        let (mut all, mut pending) = (Vec::new(), vec![self]);
        while let Some(op) = pending.pop() {
            all.push(op);
            pending.extend(op.blocks().into_iter().flat_map(Block::ops).rev());
        }
        let erased_before = self.trash.borrow().len();
        let is_still_inside = move |op: &Self| *op == self || op.ancestors().any(|outer| outer == self);
        all.into_iter().filter(move |op| self.trash.borrow().len() == erased_before || is_still_inside(op))
    }

    /// Whether this is in the region of a reducer, a comparator or the like, which works on scalars.
    pub fn is_in_scalar_region(self) -> bool {
        self.scalar_region_owner().is_some()
    }

    pub fn scalar_region_owner(self) -> Option<Self> {
        self.ancestors().find(|outer| {
            outer.name().strip_prefix("stablehlo.").is_some_and(|name| !matches!(name, "if" | "case" | "while"))
        })
    }

    pub fn definition_of(self, value: Value<'c>) -> Option<Self> {
        // SAFETY: a live result has a live owner.
        let owner = || unsafe { OperationRef::from_raw(sys::mlirOpResultGetOwner(value.to_raw())) };
        value.is_operation_result().then(|| self.wrap(owner()))
    }

    /// The op in whose region `value` is an argument.
    pub fn owner_of_argument(self, value: Value<'c>) -> Option<Self> {
        // SAFETY: a live argument has a live block, which is in an op.
        let owner = || unsafe {
            OperationRef::from_raw(sys::mlirBlockGetParentOperation(sys::mlirBlockArgumentGetOwner(value.to_raw())))
        };
        value.is_block_argument().then(|| self.wrap(owner()))
    }

    /// Makes everything that uses `value` so far use what `stand_in` builds from it.
    pub fn intercept(self, value: Value<'c>, stand_in: impl FnOnce() -> Value<'c>) {
        let (users, stand_in) = (self.users_of(value), stand_in());
        for user in users {
            user.set_operands(
                &user.operands().into_iter().map(|it| if it == value { stand_in } else { it }).collect::<Vec<_>>(),
            );
        }
    }

    /// With an entry for each use.
    pub fn users_of(self, value: Value<'c>) -> Vec<Self> {
        let mut users = Vec::new();
        // SAFETY: the value is live, and its use list does not change during the loop.
        unsafe {
            let mut operand = sys::mlirValueGetFirstUse(value.to_raw());
            while !sys::mlirOpOperandIsNull(operand) {
                users.push(self.wrap(OperationRef::from_raw(sys::mlirOpOperandGetOwner(operand))));
                operand = sys::mlirOpOperandGetNextUse(operand);
            }
        }
        users
    }

    /// Of its first result.
    pub fn only_user(self) -> Option<Self> {
        // SAFETY: the result is live, and so are its users.
        unsafe {
            let first = sys::mlirValueGetFirstUse(self.result(0).to_raw());
            let is_only =
                !sys::mlirOpOperandIsNull(first) && sys::mlirOpOperandIsNull(sys::mlirOpOperandGetNextUse(first));
            is_only.then(|| Self::from_raw(self.context, self.trash, sys::mlirOpOperandGetOwner(first)))
        }
    }

    pub fn find_all(self, name: &str) -> Vec<Self> {
        self.walk().filter(|op| op.is(name)).collect()
    }

    pub fn move_before(self, other: Self) {
        self.mutable().move_before(other.inner);
    }

    /// Moves the bodies out of this op's regions.
    pub fn take_regions(self) -> Vec<Region<'c>> {
        let take = |source: melior::ir::RegionRef| {
            let region = Region::empty();
            // SAFETY: both regions are live and distinct.
            unsafe { sys::mlirRegionTakeBody(region.0.to_raw(), source.to_raw()) };
            region
        };
        self.inner.regions().map(take).collect()
    }

    /// Copies of this op's regions.
    pub fn clone_regions(self) -> Vec<Region<'c>> {
        let clone = self.wrap(self.block().inner.insert_operation_before(self.inner, (*self.inner).clone()));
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

    /// Takes the op out of the module. Handles to it, and to what is in it, stay valid.
    pub fn erase(self) {
        assert!(self.inner.block().is_some() && self.results().iter().all(|result| !result.is_used()));
        self.walk().for_each(|op| op.set_operands(&[]));
        self.discard();
    }

    /// As [`Self::erase`], for an op that neither uses nor defines a value outside itself, such as a function.
    pub fn discard(self) {
        self.mutable().remove_from_parent();
        self.trash.borrow_mut().push(Discarded::Op(self.inner.to_raw()));
    }

    /// Parses top-level ops, and puts them at the start of this module.
    pub fn prepend_source(self, source: &str) -> Result {
        let parsed = Module::parse(self.context, source).ok_or_else(|| self.error("cannot take our generated code"))?;
        // SAFETY: the handle is only used while `parsed` lives.
        let parsed_op = unsafe { Self::from_raw(self.context, self.trash, parsed.as_operation().to_raw()) };
        for op in parsed_op.blocks()[0].ops().into_iter().rev() {
            self.blocks()[0].inner.insert_operation(0, (*op.inner).clone());
        }
        Ok(())
    }
}

impl<'c> Block<'c> {
    pub fn ops(self) -> Vec<Op<'c>> {
        let ops = successors(self.inner.first_operation(), |op| op.next_in_block());
        ops.map(|inner| self.neighbour.wrap(inner)).collect()
    }

    pub fn terminator(self) -> Op<'c> {
        self.neighbour.wrap(self.inner.terminator().expect("the block was verified"))
    }

    pub fn arguments(self) -> Vec<Value<'c>> {
        (0..self.inner.argument_count()).filter_map(|index| self.inner.argument(index).ok()).map(Into::into).collect()
    }

    pub fn add_argument(self, of_type: Type<'c>) -> Value<'c> {
        self.inner.add_argument(of_type, Location::unknown(self.neighbour.context))
    }

    /// The argument goes at the next [`super::Module::sweep`].
    pub fn erase_argument(self, index: usize) {
        let argument = self.arguments()[index];
        assert!(!argument.is_used());
        self.neighbour.trash.borrow_mut().push(Discarded::Argument(argument.to_raw()));
    }

    /// The name of the op that this block applies to its two arguments, if it does only that.
    pub fn binary_op(self) -> Option<String> {
        let ([combine, returned], [left, right]) = (&self.ops()[..], &self.arguments()[..]) else { return None };
        let (name, operands) = (combine.name(), combine.operands());
        let is_on_both = operands == [*left, *right] || (operands == [*right, *left] && COMMUTATIVE.contains(&&*name));
        (is_on_both && returned.operands() == combine.results()).then_some(name)
    }

    /// Whether it is one op that takes its two arguments in either order.
    pub fn commutes(self) -> bool {
        self.binary_op().is_some_and(|name| COMMUTATIVE.contains(&&*name))
    }
}

pub trait ValueExt: Copy {
    /// A key for maps and sets.
    fn id(self) -> usize;
    fn is_used(self) -> bool;
    fn replace_uses(self, with: Self);
}

impl ValueExt for Value<'_> {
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
}
