//! Chooses the method for a product, and which operand's axes the vectors run along.

use crate::{
    nest::{FEW_ROWS, Group, LEFT, Method, NEAR_BYTES, Nest, RESULT, RIGHT},
    streamed::CACHED_BYTES,
    tile::ROWS,
};
use cpu::InstructionSet;

/// Such lines of a matrix beyond the cache are best read side by side, whatever the arithmetic costs.
const SHORTEST_LINE_ALWAYS_STREAMED: usize = 128;

/// What things cost, in cycles.
mod cycles {
    /// Of a vector's multiply-add, and of one that needs the last one's sum.
    pub const PRODUCT: f32 = 0.5;
    pub const LATENCY: f32 = 4.0;
    pub const TILE: f32 = 40.0;
    pub const VECTOR_MOVED: f32 = 1.5;
    pub const ELEMENT_TRANSPOSED: f32 = 0.5;
    pub const ELEMENT_MOVED: f32 = 1.5;
    /// To add up a vector's lanes, and to store that.
    pub const TOTAL: f32 = 12.0;
    pub const SCALAR_PRODUCT: f32 = 2.0;
    /// To make and to check its offsets.
    pub const LINE: f32 = 2.0;
}

pub fn choose(nest: Nest, instructions: InstructionSet) -> Nest {
    let (rows, columns) = (nest.rows.count(), nest.columns.count());
    if rows.min(columns) > FEW_ROWS {
        // Vectors run along the columns, which should be adjacent in the result.
        let swaps = nest.has_adjacent_rows_in_result();
        return nest.oriented(swaps);
    }
    let (wide, tall) = (nest.clone().oriented(columns < rows), nest.oriented(columns >= rows));
    let is_one_type = wide.tensors.iter().all(|tensor| tensor.element == wide.tensors[RESULT].element);
    if wide.rows.count() <= 2 && wide.batches.innermost().strides == [1; 3] && is_one_type {
        return Nest { method: Method::Lanes, ..wide };
    }
    let (line, elements) = (wide.columns.innermost(), wide.columns.count() * wide.terms.count());
    let is_cached = elements * wide.tensors[RIGHT].element.bytes() <= CACHED_BYTES;
    if line.strides[RIGHT] == 1 && line.length >= SHORTEST_LINE_ALWAYS_STREAMED && !is_cached {
        return Nest { method: Method::Streamed, ..wide };
    }
    let candidates = [
        (streamed(&wide, instructions), Method::Streamed, &wide),
        (dots(&wide, instructions), Method::Dots, &wide),
        (packed(&wide, instructions), Method::Packed, &wide),
        (packed(&tall, instructions), Method::Packed, &tall),
    ];
    let (_, method, nest) = candidates.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are some");
    Nest { method, ..nest.clone() }
}

/// Of one product of the batch.
struct Sizes {
    rows: f32,
    columns: f32,
    terms: f32,
    lanes: f32,
    /// In a row of a tile.
    widest: f32,
}

impl Sizes {
    fn of(nest: &Nest, instructions: InstructionSet) -> Self {
        let [rows, columns, terms] = [&nest.rows, &nest.columns, &nest.terms].map(|it| it.count() as f32);
        let lanes = (instructions.vector_bytes() / nest.tensors[RESULT].element.bytes()) as f32;
        Self { rows, columns, terms, lanes, widest: instructions.tile_width() as f32 }
    }

    /// With tiles of so many vectors.
    fn products(&self, width: f32) -> f32 {
        let height = self.rows.min(ROWS as f32);
        let tiles = (self.rows / height).ceil() * (self.columns / (width * self.lanes)).ceil();
        tiles * (cycles::TILE + self.terms * (cycles::PRODUCT * height * width).max(cycles::LATENCY))
    }

    fn stores(&self, nest: &Nest) -> f32 {
        let column = nest.columns.innermost();
        let is_dense =
            column.strides[RESULT] == 1 && column.length as f32 >= self.columns.min(4.0 * self.widest * self.lanes);
        self.rows
            * if is_dense {
                cycles::VECTOR_MOVED * (self.columns / self.lanes).ceil()
            } else {
                cycles::ELEMENT_MOVED * self.columns
            }
    }

    /// Of an operand, so that its group `along` is adjacent.
    fn copy(&self, tensor: usize, along: &Group, across: &Group) -> f32 {
        let (count, is_adjacent) = (along.count() as f32, |it: &Group| it.innermost().strides[tensor] == 1);
        let in_squares = |it: &Group| if is_adjacent(it) { 1.0 - rest(it, 8.0) } else { 0.0 };
        let transposed = in_squares(along).max(in_squares(across));
        across.count() as f32
            * match is_adjacent(along) && along.innermost().length == along.count() {
                true => cycles::VECTOR_MOVED * (count / self.lanes).ceil(),
                false => count * (cycles::ELEMENT_TRANSPOSED * transposed + cycles::ELEMENT_MOVED * (1.0 - transposed)),
            }
    }
}

/// The share of a group that is left over, when its innermost loop is cut into runs of this length.
fn rest(group: &Group, run: f32) -> f32 {
    let length = group.innermost().length as f32;
    length % run / length
}

/// The tables of offsets serve the whole batch.
fn tables(nest: &Nest) -> f32 {
    cycles::LINE * nest.columns.count() as f32 / nest.batches.count() as f32
}

fn packed(nest: &Nest, instructions: InstructionSet) -> f32 {
    let sizes = Sizes::of(nest, instructions);
    let (given, sum) = (nest.tensors[LEFT].element, nest.tensors[RESULT].element);
    let is_in_place = given == sum && nest.terms.innermost().strides[LEFT] * sum.bytes() <= NEAR_BYTES;
    let left = if is_in_place { 0.0 } else { sizes.copy(LEFT, &nest.terms, &nest.rows) };
    let products = sizes.products((sizes.columns / sizes.lanes).ceil().min(sizes.widest));
    left + sizes.copy(RIGHT, &nest.columns, &nest.terms) + products + sizes.stores(nest) + tables(nest)
}

fn streamed(nest: &Nest, instructions: InstructionSet) -> f32 {
    let (sizes, column) = (Sizes::of(nest, instructions), nest.columns.innermost());
    if column.strides[RIGHT] != 1 || (column.length as f32) < sizes.lanes {
        return f32::INFINITY;
    }
    let narrow = rest(&nest.columns, 4.0 * sizes.lanes);
    let products = narrow * sizes.products(1.0) + (1.0 - narrow) * sizes.products(sizes.widest);
    let gathered = if rest(&nest.columns, sizes.lanes) > 0.0 { sizes.lanes / column.length as f32 } else { 0.0 };
    let gathering = cycles::ELEMENT_MOVED * gathered * sizes.columns * sizes.terms;
    sizes.copy(LEFT, &nest.terms, &nest.rows) + products + gathering + 2.0 * sizes.stores(nest) + tables(nest)
}

fn dots(nest: &Nest, instructions: InstructionSet) -> f32 {
    let sizes = Sizes::of(nest, instructions);
    if nest.terms.innermost().strides[RIGHT] != 1 {
        return f32::INFINITY;
    }
    let singly = rest(&nest.terms, sizes.lanes);
    let each = sizes.terms * (cycles::SCALAR_PRODUCT * singly + cycles::PRODUCT * (1.0 - singly) / sizes.lanes);
    sizes.copy(LEFT, &nest.terms, &nest.rows) + sizes.rows * sizes.columns * (each + cycles::TOTAL) + tables(nest)
}
