//! What the steps of one transform have in common.

use super::lanes::Plan;
use realfft::RealFftPlanner;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use std::{cell::RefCell, collections::HashMap, sync::Arc, thread::LocalKey};
use workers::Workers;

/// For one element, along one axis.
const CYCLES: u64 = 8;
/// A longer one's lanes do not fit the cache.
const LONGEST_IN_LANES: usize = 4096;

/// They keep their twiddle factors, which cost more than a transform.
pub struct Planners<T: FftNum> {
    complex: FftPlanner<T>,
    pub real: RealFftPlanner<T>,
    in_lanes: HashMap<(usize, bool), Option<Arc<Plan<T>>>>,
}

impl<T: FftNum> Planners<T> {
    fn new() -> Self {
        Self { complex: FftPlanner::new(), real: RealFftPlanner::new(), in_lanes: HashMap::new() }
    }
}

thread_local! {
    pub static SINGLE: RefCell<Planners<f32>> = RefCell::new(Planners::new());
    pub static DOUBLE: RefCell<Planners<f64>> = RefCell::new(Planners::new());
}

/// A cache line has `N` of `T`.
pub struct Transform<'a, T: FftNum, const N: usize> {
    pub planners: &'static LocalKey<RefCell<Planners<T>>>,
    pub direction: FftDirection,
    /// In the whole call, since a row's bits must not depend on how that is shared.
    pub rows: usize,
    pub workers: Workers<'a>,
}

pub fn cycles_for<T>(data: &[T]) -> u64 {
    CYCLES * data.len() as u64
}

impl<T: FftNum, const N: usize> Transform<'_, T, N> {
    pub fn plan(&self, length: usize) -> Arc<dyn Fft<T>> {
        self.planners.with_borrow_mut(|it| it.complex.plan_fft(length, self.direction))
    }

    /// If there are enough transforms to fill the lanes.
    pub fn plan_in_lanes(&self, length: usize, count: usize) -> Option<Arc<Plan<T>>> {
        (length <= LONGEST_IN_LANES && count >= N / 2).then_some(())?;
        let (key, make) = ((length, self.is_inverse()), || Plan::new(length, self.direction).map(Arc::new));
        self.planners.with_borrow_mut(|it| it.in_lanes.entry(key).or_insert_with(make).clone())
    }

    pub fn is_inverse(&self) -> bool {
        self.direction == FftDirection::Inverse
    }
}
