//! The module that a pass works on, and all that frees its IR: passes, and MLIR's rewrite driver.

use super::{
    diagnostic::Result,
    op::{Discarded, Op, Trash},
    tensor::Tensor,
};
use melior::{
    Context, GreedyRewriteDriverConfig, GreedySimplifyRegionLevel, PatternRewriter, RewritePatternSet,
    apply_patterns_and_fold_greedily, create_op_rewrite_pattern,
    ir::{BlockLike, OperationRef, operation::OperationLike},
    pass::PassManager,
    utility::parse_pass_pipeline,
};
use mlir_sys as sys;
use std::{
    cell::RefCell,
    mem::ManuallyDrop,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

pub struct Module<'x> {
    context: &'x Context,
    /// The pass manager owns it.
    inner: ManuallyDrop<melior::ir::Module<'x>>,
    trash: Trash,
}

/// Replaces ops of some kinds, wherever it applies.
#[derive(Clone, Copy)]
pub struct Rewrite {
    /// The path of the module that it is in, which says what it is for.
    pub home: &'static str,
    /// The names of the ops to try it on; none for every op that is there at the start.
    pub roots: &'static [&'static str],
    /// Gives what stands for the op's results, or `None`, having built nothing, to leave it.
    pub apply: for<'c> fn(Op<'c>) -> Option<Vec<Tensor<'c>>>,
}

impl<'x> Module<'x> {
    /// # Safety
    /// `raw` must be a module in `context`, which nothing else uses or frees meanwhile.
    pub unsafe fn from_raw(context: &'x Context, raw: sys::MlirOperation) -> Self {
        // SAFETY: guaranteed by the caller.
        let inner = unsafe { melior::ir::Module::from_raw(sys::mlirModuleFromOperation(raw)) };
        Self { context, inner: ManuallyDrop::new(inner), trash: Trash::default() }
    }

    pub fn op(&self) -> Op<'_> {
        // SAFETY: nothing is freed while the module is borrowed.
        unsafe { Op::from_raw(self.context, &self.trash, self.inner.as_operation().to_raw()) }
    }

    /// Lends a copy, which is then freed.
    pub fn with_copy<T>(&self, work: impl FnOnce(&mut Module) -> T) -> T {
        // SAFETY: the clone is a module in this context that only `work` has, and no handle to it outlasts that.
        unsafe {
            let raw = sys::mlirOperationClone(self.inner.as_operation().to_raw());
            let value = work(&mut Module::from_raw(self.context, raw));
            sys::mlirOperationDestroy(raw);
            value
        }
    }

    /// Frees what has been erased.
    pub fn sweep(&mut self) {
        // SAFETY: the op is in no block, and there is no handle to it.
        empty(&self.trash, |op| unsafe { sys::mlirOperationDestroy(op) });
    }

    /// Runs registered passes, and says whether they succeeded.
    pub fn run_pipeline(&mut self, passes: &str) -> bool {
        self.sweep();
        let manager = PassManager::new(self.context);
        parse_pass_pipeline(manager.as_operation_pass_manager(), &format!("builtin.module({passes})")).is_ok()
            && manager.run(&mut self.inner).is_ok()
    }

    /// As [`Self::run_pipeline`], for passes that fail only on a fault of the program, which they report.
    pub fn run(&mut self, passes: &str) -> Result {
        if self.run_pipeline(passes) { Ok(()) } else { Err(self.op().error(format!("failed in {passes}"))) }
    }

    /// Applies the rewrites until none applies, the earlier one where two do, and drops unused pure ops.
    pub fn rewrite(&mut self, rewrites: &[Rewrite]) -> Result {
        /// Each round takes up the ops that the last one made.
        const MAX_ROUNDS: i64 = 64;
        self.sweep();
        let (patterns, failure) = (RewritePatternSet::new(self.context), Rc::new(RefCell::new(None)));
        let present: std::collections::BTreeSet<String> = self.op().walk().map(Op::name).collect();
        for (benefit, &rewrite) in (1..).zip(rewrites.iter().rev()) {
            let everything = present.iter().map(String::as_str).filter(|_| rewrite.roots.is_empty());
            for root in everything.chain(rewrite.roots.iter().copied()) {
                let failure = failure.clone();
                let callback = move |_: sys::MlirRewritePattern, op, rewriter| {
                    // SAFETY: the driver passes a live op, and waits for us.
                    let outcome = failure
                        .borrow()
                        .is_none()
                        .then(|| unsafe { attempt(rewrite, op, PatternRewriter::from_raw(rewriter)) });
                    outcome.unwrap_or(Ok(false)).unwrap_or_else(|error| failure.replace(Some(error)).is_some())
                };
                patterns.add(create_op_rewrite_pattern(root, benefit, self.context, callback, &[]));
            }
        }
        let config = GreedyRewriteDriverConfig::new();
        config.set_max_iterations(MAX_ROUNDS);
        config.set_use_top_down_traversal(true);
        config.set_region_simplification_level(GreedySimplifyRegionLevel::Disabled);
        config.enable_folding(false);
        config.enable_constant_cse(false);
        let has_settled = apply_patterns_and_fold_greedily(&self.inner, patterns.freeze(), &config).is_ok();
        match failure.take() {
            Some(error) => Err(error),
            None if has_settled => Ok(()),
            None => Err(self.op().bug()),
        }
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        self.sweep();
    }
}

/// There must be no handles to what is in the trash.
fn empty(trash: &Trash, destroy: impl Fn(sys::MlirOperation)) {
    for discarded in trash.take() {
        match discarded {
            Discarded::Op(op) => destroy(op),
            // SAFETY: the argument has no uses, and its block is destroyed later if at all.
            Discarded::Argument(argument) => unsafe {
                let block = melior::ir::BlockRef::from_raw(sys::mlirBlockArgumentGetOwner(argument));
                block.erase_argument(sys::mlirBlockArgumentGetArgNumber(argument) as usize)
            },
        }
    }
}

/// Whether `rewrite` replaced the op. The driver lists ops by address, so it does all the freeing.
///
/// # Safety
/// `raw` must be the op that the driver gave with `rewriter`.
unsafe fn attempt(rewrite: Rewrite, raw: sys::MlirOperation, rewriter: PatternRewriter) -> Result<bool> {
    // SAFETY: guaranteed by the caller. `apply` cannot keep a handle, since it works for any lifetime.
    unsafe {
        let (reference, trash, rewriter) = (OperationRef::from_raw(raw), Trash::default(), rewriter.as_rewriter_base());
        let context = reference.context();
        let op = Op::from_raw(context.to_ref(), &trash, raw);
        let apply = || {
            let values: Vec<_> = (rewrite.apply)(op)?.iter().map(|tensor| tensor.value).collect();
            assert_eq!(values.len(), op.results().len());
            Some(values)
        };
        let replacements = catch_unwind(AssertUnwindSafe(apply)).map_err(|_| op.bug())?;
        empty(&trash, |op| rewriter.erase_op(OperationRef::from_raw(op)));
        Ok(replacements.map(|values| rewriter.replace_op_with_values(reference, &values)).is_some())
    }
}
