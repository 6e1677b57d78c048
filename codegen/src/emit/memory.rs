//! Loads and stores of a vector's lanes, which lie at known distances from each other.
//!
//! Each asserts that it stays inside its array, or in the slack around that. No code is made of a plan that does not.

use super::writer::{BOOL, I64, Lanes, Scalar, VectorType, Writer};
use crate::{element::Element, graph::REGISTER_ELEMENTS, plan::windows};
use manifest::native::SLACK_BYTES;

/// Lanes that are spread over more stretches than this are gathered.
const MOST_WINDOWS: usize = 8;

/// A stored tensor.
#[derive(Clone, Copy)]
pub struct Array<'w> {
    pub start: Lanes<'w>,
    pub element: Element,
    pub count: usize,
    /// Whether nothing writes to it while this function runs.
    pub is_constant: bool,
}

/// Lane `i` is `base + lanes[i]` elements into an array.
pub struct Offsets<'w> {
    pub base: Lanes<'w>,
    pub lanes: Vec<i64>,
    /// The least and the greatest `base`, unless the program computes it. Then the graph's verifier bounds it.
    pub reach: Option<[i64; 2]>,
    /// Whether some lanes may be outside the array, and go unused.
    pub may_stray: bool,
}

/// The address in one of the table's slots.
pub fn slot<'w>(writer: &'w Writer<'w>, number: Lanes<'w>, is_constant: bool) -> Lanes<'w> {
    let place = writer.parameter("slots", Scalar::Pointer).advance(Scalar::Pointer, number);
    load(place, Scalar::Pointer, 1, is_constant)
}

pub fn load(address: Lanes, scalar: Scalar, count: usize, is_constant: bool) -> Lanes {
    let (of_type, note) = (VectorType(scalar, count), if is_constant { ", !invariant.load !0" } else { "" });
    address.writer.assign(scalar, count, format_args!("load {of_type}, {address}, align {}{note}", scalar.bits() / 8))
}

pub fn store(address: Lanes, value: Lanes) {
    address.writer.line(format_args!("store {value}, {address}, align {}", value.scalar.bits() / 8));
}

/// A vector of `count` lanes. Each part comes with the lanes that its own go to.
pub fn assemble<'w>(parts: impl IntoIterator<Item = (Lanes<'w>, Vec<[usize; 2]>)>, count: usize) -> Lanes<'w> {
    let mut whole: Option<Lanes> = None;
    let mut kept = vec![-1; count];
    for (part, routes) in parts {
        let mut picks = vec![-1; count];
        routes.iter().for_each(|&[from, to]| picks[to] = from.min(part.count - 1) as i64);
        let placed = part.shuffle(None, &picks);
        routes.iter().for_each(|&[_, to]| kept[to] = (count + to) as i64);
        whole = Some(whole.map_or(placed, |whole| whole.shuffle(Some(placed), &kept)));
        routes.iter().for_each(|&[_, to]| kept[to] = to as i64);
    }
    whole.expect("there is a part")
}

impl<'w> Offsets<'w> {
    /// The first `count` elements.
    pub fn first(writer: &'w Writer<'w>, count: usize) -> Self {
        Self { base: writer.index(0), lanes: (0..count as i64).collect(), reach: Some([0, 0]), may_stray: false }
    }

    /// From an offset that the program has computed.
    pub fn after(self, start: Lanes<'w>) -> Self {
        Self { base: self.base + start.resize(I64, true), reach: None, ..self }
    }
}

impl<'w> Array<'w> {
    /// A boolean is a byte.
    fn stored(self) -> Scalar {
        if self.element == Element::Bool { Scalar::Integer(8) } else { Scalar::of(self.element) }
    }

    fn loaded(self, value: Lanes<'w>) -> Lanes<'w> {
        if self.element == Element::Bool { value.compare("ne", value.integer(0)) } else { value }
    }

    fn assert_inside(self, offsets: &Offsets) {
        if let Some([least, greatest]) = offsets.reach.filter(|_| !offsets.may_stray) {
            let is_inside = |lane: &i64| least + lane >= 0 && greatest + lane < self.count as i64;
            assert!(offsets.lanes.iter().all(is_inside), "an access is outside its array");
        }
    }

    pub fn load(self, offsets: &Offsets<'w>) -> Lanes<'w> {
        self.assert_inside(offsets);
        let (lanes, writer) = (&offsets.lanes, self.start.writer);
        let width = (writer.target.vector_bytes() / self.element.bytes())
            .min(REGISTER_ELEMENTS.max(lanes.len().next_power_of_two()));
        if lanes.iter().all(|lane| *lane == lanes[0]) {
            return self.loaded(self.run(offsets, lanes[0], 1));
        } else if lanes.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            return self.loaded(self.run(offsets, lanes[0], lanes.len()));
        }
        let register = |(number, lanes): (usize, &[i64])| {
            let stretches = windows(lanes, width);
            let part = if stretches.len() > MOST_WINDOWS {
                self.gather_stored(writer.constants(I64, lanes) + offsets.base, offsets.may_stray)
            } else {
                let window = |&[first, last]: &[i64; 2]| {
                    let inside = lanes.iter().enumerate().filter(|(_, lane)| (first..=last).contains(lane));
                    let loaded = self.run(offsets, first, ((last - first + 1) as usize).next_power_of_two());
                    (loaded, inside.map(|(to, lane)| [(lane - first) as usize, to]).collect())
                };
                assemble(stretches.iter().map(window), lanes.len())
            };
            (part, (0..lanes.len()).map(|lane| [lane, number * width + lane]).collect())
        };
        self.loaded(assemble(lanes.chunks(width).enumerate().map(register), lanes.len()))
    }

    /// Adjacent elements. Those that are outside the array come from the slack around it.
    fn run(self, offsets: &Offsets<'w>, first: i64, count: usize) -> Lanes<'w> {
        let (slack, scalar) = ((SLACK_BYTES / self.element.bytes()) as i64, self.stored());
        let is_far =
            |[low, high]: [i64; 2]| low + first < -slack || high + first + count as i64 > self.count as i64 + slack;
        assert!(count as i64 <= slack, "a load could pass the slack around its array");
        let address = match offsets.may_stray && offsets.reach.is_none_or(is_far) {
            true => self.start.advance(
                scalar,
                (offsets.base + offsets.base.integer(first)).clamp(-(count as i64), self.count as i64),
            ),
            false => self.start.advance(scalar, offsets.base).advance(scalar, offsets.base.integer(first)),
        };
        load(address, scalar, count, self.is_constant)
    }

    /// With an offset for each lane.
    pub fn gather(self, offsets: Lanes<'w>, may_stray: bool) -> Lanes<'w> {
        self.loaded(self.gather_stored(offsets, may_stray))
    }

    fn gather_stored(self, offsets: Lanes<'w>, may_stray: bool) -> Lanes<'w> {
        let (scalar, count, writer) = (self.stored(), offsets.count, self.start.writer);
        let addresses =
            self.start.advance(scalar, if may_stray { offsets.clamp(0, self.count as i64 - 1) } else { offsets });
        if count == 1 {
            return load(addresses, scalar, 1, self.is_constant);
        }
        let (of_type, all, bytes) =
            (VectorType(scalar, count), writer.constant(BOOL, 1).spread(count), scalar.bits() / 8);
        let call = format_args!(
            "call {of_type} @llvm.masked.gather(<{count} x ptr> align {bytes} {addresses:#}, {all}, {of_type} poison)"
        );
        writer.assign(scalar, count, call)
    }

    pub fn store(self, offsets: &Offsets<'w>, value: Lanes<'w>) {
        self.assert_inside(offsets);
        let (value, scalar) = (value.cast("zext", self.stored()).spread(offsets.lanes.len()), self.stored());
        let (base, mut order) = (self.start.advance(scalar, offsets.base), Vec::from_iter(0..value.count as i64));
        order.sort_by_key(|lane| offsets.lanes[*lane as usize]);
        for run in order.chunk_by(|a, b| offsets.lanes[*a as usize] + 1 == offsets.lanes[*b as usize]) {
            store(base.advance(scalar, offsets.base.integer(offsets.lanes[run[0] as usize])), value.shuffle(None, run));
        }
    }
}
