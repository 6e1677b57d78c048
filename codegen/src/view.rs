//! An affine map from the indices of one tensor to those of another: a slice, a broadcast, a transpose or any mix.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The operand's index for the result's first element.
    pub origin: Vec<i64>,
    /// For each axis of the result, how far one step goes along each axis of the operand.
    pub steps: Vec<Vec<i64>>,
}

/// How many elements apart neighbours are along each axis, in row-major order. 0 where there are no neighbours.
pub fn strides(shape: &[usize]) -> Vec<i64> {
    let stride = |axis: usize| if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product::<usize>() as i64 };
    (0..shape.len()).map(stride).collect()
}

pub fn dot(left: &[i64], right: &[i64]) -> i64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

impl View {
    /// The operand's axis `a` runs along the result's `axes[a]`, if it has one.
    pub fn along(axes: impl IntoIterator<Item = Option<usize>>, rank: usize) -> Self {
        let axes = Vec::from_iter(axes);
        let step = |axis| axes.iter().map(|it| i64::from(*it == Some(axis))).collect();
        Self { origin: vec![0; axes.len()], steps: (0..rank).map(step).collect() }
    }

    pub fn identity(rank: usize) -> Self {
        Self::along((0..rank).map(Some), rank)
    }

    /// Where `to` joins axes of `from`, their whole index goes on the last of them, and overflows it. So this serves
    /// only what reads those axes as one.
    pub fn of_reshape(from: &[usize], to: &[usize]) -> Self {
        let mut view = Self::along(from.iter().map(|_| None), to.len());
        let (mut axes, mut room, mut last, mut stride) = ((0..from.len()).rev().filter(|it| from[*it] > 1), 1, 0, 1);
        for axis in (0..to.len()).rev().filter(|axis| to[*axis] > 1) {
            if stride == room {
                last = axes.next().expect("the counts are equal");
                (room, stride) = (from[last], 1);
            }
            view.steps[axis][last] = stride as i64;
            stride *= to[axis];
            while room < stride {
                room *= from[axes.next().expect("the counts are equal")];
            }
        }
        view
    }

    /// How far this step in the result goes along each axis of the operand.
    pub fn moved(&self, step: &[i64]) -> Vec<i64> {
        let along = |to: usize| step.iter().zip(&self.steps).map(|(far, each)| far * each[to]).sum();
        (0..self.origin.len()).map(along).collect()
    }

    /// This view of `inner`'s result, as one of its operand.
    pub fn through(&self, inner: &Self) -> Self {
        Self {
            origin: inner.moved(&self.origin).iter().zip(&inner.origin).map(|(own, inner)| own + inner).collect(),
            steps: self.steps.iter().map(|step| inner.moved(step)).collect(),
        }
    }

    /// The neighbouring axes of an operand of this shape that a reshape's view joins, as `[outer, inner]`.
    pub fn joined_axes(&self, from: &[usize]) -> Vec<[usize; 2]> {
        let axes = Vec::from_iter((0..from.len()).filter(|axis| from[*axis] > 1));
        let pairs = axes.windows(2).map(|pair| [pair[0], pair[1]]);
        pairs.filter(|[outer, _]| self.steps.iter().all(|step| step[*outer] == 0)).collect()
    }

    /// The least and the greatest index along one of the operand's axes, for a result of this shape.
    pub fn reach(&self, axis: usize, shape: &[usize]) -> (i64, i64) {
        let ends = self.steps.iter().zip(shape).map(|(step, length)| step[axis] * (*length as i64 - 1));
        ends.fold((self.origin[axis], self.origin[axis]), |(low, high), end| (low + end.min(0), high + end.max(0)))
    }

    /// What is linear in the operand's index with these coefficients is so in the result's with the ones that this gives.
    pub fn pull(&self, coefficients: &[i64]) -> Vec<i64> {
        self.steps.iter().map(|step| dot(step, coefficients)).collect()
    }

    /// Where the result starts in the operand, if it is one run of that.
    pub fn start_of_run(&self, from: &[usize], to: &[usize]) -> Option<usize> {
        let apart = strides(from);
        (self.pull(&apart) == strides(to)).then(|| dot(&self.origin, &apart) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_keeps_every_offset() {
        let shapes: [&[usize]; 7] = [&[24], &[2, 12], &[4, 1, 6], &[2, 3, 4], &[1, 6, 4, 1], &[3, 8], &[2, 2, 2, 3]];
        for (from, to) in shapes.iter().flat_map(|from| shapes.iter().map(move |to| (from, to))) {
            assert_eq!(View::of_reshape(from, to).start_of_run(from, to), Some(0), "{from:?} to {to:?}");
        }
    }
}
