//! LLVM IR as text, built from expressions. A scalar that meets a vector stands for all its lanes.

use crate::{element::Element, target::Target};
use std::{
    cell::{Cell, RefCell},
    fmt::{self, Arguments, Display, Write},
    ops,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Integer(usize),
    Half,
    Float,
    Double,
    Pointer,
}

pub const BOOL: Scalar = Scalar::Integer(1);
pub const I32: Scalar = Scalar::Integer(32);
pub const I64: Scalar = Scalar::Integer(64);

/// Text in segments, so that something can be added later at an earlier point.
pub struct Writer<'t> {
    pub target: &'t Target,
    segments: RefCell<Vec<String>>,
    /// The segments of each function that is being written, innermost last. The first of each has its variables.
    functions: RefCell<Vec<Vec<usize>>>,
    current: Cell<usize>,
    names: Cell<u32>,
    literals: RefCell<Vec<String>>,
}

/// A value in registers.
#[derive(Clone, Copy)]
pub struct Lanes<'w> {
    pub writer: &'w Writer<'w>,
    name: Name,
    pub scalar: Scalar,
    pub count: usize,
}

#[derive(Clone, Copy)]
enum Name {
    Local(u32),
    Parameter(&'static str),
    /// In every lane.
    Constant(u64),
    Literal(usize),
}

#[derive(Clone, Copy)]
pub struct Label(u32);

/// What can be assigned again. LLVM keeps it in registers.
#[derive(Clone, Copy)]
pub struct Variable<'w> {
    pub address: Lanes<'w>,
    scalar: Scalar,
    count: usize,
}

pub struct VectorType(pub Scalar, pub usize);

impl Scalar {
    /// A narrow float is its bits.
    pub fn of(element: Element) -> Self {
        match element {
            Element::Bool => BOOL,
            Element::F32 => Self::Float,
            Element::F64 => Self::Double,
            _ => Self::Integer(8 * element.bytes()),
        }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Integer(bits) => bits,
            Self::Half => 16,
            Self::Float => 32,
            Self::Double | Self::Pointer => 64,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }
}

impl Display for VectorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self(scalar, count @ 2..) => write!(f, "<{count} x {}>", Self(*scalar, 1)),
            Self(Scalar::Integer(bits), _) => write!(f, "i{bits}"),
            Self(Scalar::Half, _) => f.write_str("half"),
            Self(Scalar::Float, _) => f.write_str("float"),
            Self(Scalar::Double, _) => f.write_str("double"),
            Self(Scalar::Pointer, _) => f.write_str("ptr"),
        }
    }
}

/// With its type, or as `{:#}` without.
impl Display for Lanes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !f.alternate() {
            write!(f, "{} ", self.of_type())?;
        }
        match (self.name, self.scalar) {
            (Name::Local(number), _) => write!(f, "%v{number}"),
            (Name::Parameter(name), _) => write!(f, "%{name}"),
            (Name::Literal(index), _) => f.write_str(&self.writer.literals.borrow()[index]),
            (Name::Constant(_), _) if self.count > 1 => write!(f, "splat ({})", Self { count: 1, ..*self }),
            (Name::Constant(bits), Scalar::Float) => write!(f, "bitcast (i32 {} to float)", bits as i32),
            (Name::Constant(bits), Scalar::Double) => write!(f, "bitcast (i64 {} to double)", bits as i64),
            (Name::Constant(bits), BOOL) => write!(f, "{}", bits & 1 == 1),
            (Name::Constant(bits), scalar) => {
                write!(f, "{}", (bits as i64) << (64 - scalar.bits()) >> (64 - scalar.bits()))
            }
        }
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "label %b{}", self.0)
    }
}

impl<'w> Writer<'w> {
    pub fn new(target: &'w Target) -> Self {
        let (segments, functions, current, names, literals) = Default::default();
        Self { target, segments, functions, current, names, literals }
    }

    /// The segments of a function's body, which `write` fills. It may be called while another is being written.
    pub fn function(&self, write: impl FnOnce()) -> Vec<usize> {
        let outer = self.current.get();
        self.functions.borrow_mut().push(Vec::new());
        self.mark();
        self.mark();
        write();
        self.current.set(outer);
        self.functions.borrow_mut().pop().unwrap_or_default()
    }

    pub fn text(&self, segments: &[usize]) -> String {
        segments.iter().map(|segment| std::mem::take(&mut self.segments.borrow_mut()[*segment])).collect()
    }

    /// A point for [`Self::write_at`].
    pub fn mark(&self) -> usize {
        let mut segments = self.segments.borrow_mut();
        segments.push(String::new());
        self.functions.borrow_mut().last_mut().expect("a function has begun").push(segments.len() - 1);
        self.current.replace(segments.len() - 1)
    }

    pub fn write_at<T>(&self, mark: usize, write: impl FnOnce() -> T) -> T {
        let here = self.current.replace(mark);
        let value = write();
        self.current.set(here);
        value
    }

    pub fn line(&self, text: Arguments) {
        let _ = writeln!(self.segments.borrow_mut()[self.current.get()], "  {text}");
    }

    pub fn assign(&'w self, scalar: Scalar, count: usize, text: Arguments) -> Lanes<'w> {
        let number = self.names.replace(self.names.get() + 1);
        self.line(format_args!("%v{number} = {text}"));
        Lanes { writer: self, name: Name::Local(number), scalar, count }
    }

    pub fn parameter(&'w self, name: &'static str, scalar: Scalar) -> Lanes<'w> {
        Lanes { writer: self, name: Name::Parameter(name), scalar, count: 1 }
    }

    pub fn constant(&'w self, scalar: Scalar, bits: u64) -> Lanes<'w> {
        Lanes { writer: self, name: Name::Constant(bits), scalar, count: 1 }
    }

    pub fn index(&'w self, number: i64) -> Lanes<'w> {
        self.constant(I64, number as u64)
    }

    /// An integer for each lane.
    pub fn constants(&'w self, scalar: Scalar, numbers: &[i64]) -> Lanes<'w> {
        if numbers.iter().all(|number| *number == numbers[0]) {
            return self.constant(scalar, numbers[0] as u64).spread(numbers.len());
        }
        let listed = Vec::from_iter(numbers.iter().map(|number| self.constant(scalar, *number as u64).to_string()));
        self.literal(scalar, numbers.len(), format!("<{}>", listed.join(", ")))
    }

    /// Such as `poison`, or a global's name.
    pub fn literal(&'w self, scalar: Scalar, count: usize, text: String) -> Lanes<'w> {
        self.literals.borrow_mut().push(text);
        Lanes { writer: self, name: Name::Literal(self.literals.borrow().len() - 1), scalar, count }
    }

    pub fn variable(&'w self, scalar: Scalar, count: usize) -> Variable<'w> {
        let first = self.functions.borrow().last().expect("a function has begun")[0];
        let address = self
            .write_at(first, || self.assign(Scalar::Pointer, 1, format_args!("alloca {}", VectorType(scalar, count))));
        Variable { address, scalar, count }
    }

    pub fn label(&self) -> Label {
        Label(self.names.replace(self.names.get() + 1))
    }

    /// Starts a block. The one before must have ended.
    pub fn begin(&self, label: Label) {
        self.line(format_args!("b{}:", label.0));
    }

    pub fn jump(&self, label: Label) {
        self.line(format_args!("br {label}"));
    }

    /// Goes on here if `condition` holds, and otherwise there.
    pub fn leave_unless(&self, condition: Lanes, there: Label) {
        let here = self.label();
        self.line(format_args!("br {condition}, {here}, {there}"));
        self.begin(here);
    }

    pub fn only_if(&self, condition: Lanes, body: impl FnOnce()) {
        let after = self.label();
        self.leave_unless(condition, after);
        body();
        self.jump(after);
        self.begin(after);
    }

    /// Runs `body` for each number from `first` up to `end`, of which there must be one.
    pub fn count(&'w self, [first, end]: [Lanes<'w>; 2], body: impl FnOnce(Lanes<'w>)) {
        let (counter, top) = (self.variable(I64, 1), self.label());
        counter.set(first);
        self.jump(top);
        self.begin(top);
        let trip = counter.get();
        body(trip);
        let next = trip + self.index(1);
        counter.set(next);
        self.leave_unless(next.compare("eq", end), top);
    }
}

impl<'w> Variable<'w> {
    pub fn get(self) -> Lanes<'w> {
        let of_type = VectorType(self.scalar, self.count);
        self.address.writer.assign(self.scalar, self.count, format_args!("load {of_type}, {}", self.address))
    }

    pub fn set(self, value: Lanes<'w>) {
        let value = value.spread(self.count);
        value.writer.line(format_args!("store {value}, {}", self.address));
    }
}

impl<'w> Lanes<'w> {
    pub fn of_type(self) -> VectorType {
        VectorType(self.scalar, self.count)
    }

    /// Its bits, if it is a constant.
    pub fn known(self) -> Option<u64> {
        if let Name::Constant(bits) = self.name { Some(bits) } else { None }
    }

    /// A constant of this one's type.
    pub fn integer(self, number: i64) -> Self {
        self.writer.constant(self.scalar, number as u64)
    }

    pub fn float(self, number: f64) -> Self {
        let bits = if self.scalar == Scalar::Float { (number as f32).to_bits().into() } else { number.to_bits() };
        self.writer.constant(self.scalar, bits)
    }

    pub fn spread(self, count: usize) -> Self {
        match self.name {
            _ if self.count == count => self,
            Name::Constant(_) => Self { count, ..self },
            _ => self.shuffle(None, &vec![0; count]),
        }
    }

    /// Lane `i` of the result is lane `picks[i]` of this followed by `other`, which is as long. -1 is for any.
    pub fn shuffle(self, other: Option<Self>, picks: &[i64]) -> Self {
        let (writer, scalar) = (self.writer, self.scalar);
        if let [pick] = *picks {
            let (source, lane) =
                other.filter(|_| pick >= self.count as i64).map_or((self, pick), |it| (it, pick - self.count as i64));
            return if source.count == 1 {
                source
            } else {
                writer.assign(scalar, 1, format_args!("extractelement {source}, i32 {}", lane.max(0)))
            };
        } else if picks.iter().copied().eq(0..self.count as i64) {
            return self;
        } else if self.known().is_some() && other.is_none() {
            return Self { count: picks.len(), ..self };
        }
        let (of_type, mut mask) = (format!("<{} x {}>", self.count, VectorType(scalar, 1)), String::new());
        let as_vector = |it: Self| {
            if it.count > 1 {
                it
            } else {
                writer.assign(scalar, 1, format_args!("insertelement {of_type} poison, {it}, i32 0"))
            }
        };
        let (first, second) = (as_vector(self), other.map_or("poison".into(), |it| format!("{:#}", as_vector(it))));
        for pick in picks {
            let _ = if *pick < 0 { write!(mask, ", i32 poison") } else { write!(mask, ", i32 {pick}") };
        }
        let (count, mask) = (picks.len(), &mask[2..]);
        writer.assign(
            scalar,
            count,
            format_args!("shufflevector {of_type} {first:#}, {of_type} {second}, <{count} x i32> <{mask}>"),
        )
    }

    /// An instruction on two operands of one type.
    pub fn binary(self, name: &str, other: Self) -> Self {
        let count = self.count.max(other.count);
        let (left, right) = (self.spread(count), other.spread(count));
        self.writer.assign(self.scalar, count, format_args!("{name} {left}, {right:#}"))
    }

    /// By one of LLVM's predicates for this type.
    pub fn compare(self, predicate: &str, other: Self) -> Self {
        let name = format!("{}cmp {predicate}", if self.scalar.is_float() { 'f' } else { 'i' });
        Self { scalar: BOOL, ..self.binary(&name, other) }
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        let count = self.count.max(if_true.count).max(if_false.count);
        let (if_true, if_false) = (if_true.spread(count), if_false.spread(count));
        self.writer.assign(if_true.scalar, count, format_args!("select {self}, {if_true}, {if_false}"))
    }

    pub fn cast(self, name: &str, scalar: Scalar) -> Self {
        if scalar == self.scalar {
            return self;
        }
        self.writer.assign(scalar, self.count, format_args!("{name} {self} to {}", VectorType(scalar, self.count)))
    }

    /// To an integer of another width.
    pub fn resize(self, scalar: Scalar, is_signed: bool) -> Self {
        match (scalar.bits() < self.scalar.bits(), is_signed) {
            (true, _) => self.cast("trunc", scalar),
            (false, true) => self.cast("sext", scalar),
            (false, false) => self.cast("zext", scalar),
        }
    }

    pub fn to_bits(self) -> Self {
        self.cast("bitcast", Scalar::Integer(self.scalar.bits()))
    }

    /// One of LLVM's intrinsics whose result is like its operands. `flags` follow those.
    pub fn intrinsic(self, name: &str, others: &[Self], flags: &str) -> Self {
        let count = others.iter().map(|it| it.count).fold(self.count, usize::max);
        let listed = Vec::from_iter([self].iter().chain(others).map(|it| it.spread(count).to_string())).join(", ");
        self.writer.assign(
            self.scalar,
            count,
            format_args!("call {} @llvm.{name}({listed}{flags})", VectorType(self.scalar, count)),
        )
    }

    /// With one rounding where the CPU can, and otherwise two.
    pub fn multiply_add(self, factor: Self, addend: Self) -> Self {
        self.intrinsic("fmuladd", &[factor, addend], "")
    }

    pub fn abs(self) -> Self {
        self.intrinsic("fabs", &[], "")
    }

    pub fn with_sign_of(self, other: Self) -> Self {
        self.intrinsic("copysign", &[other], "")
    }

    /// Of signed integers.
    pub fn clamp(self, least: i64, greatest: i64) -> Self {
        self.intrinsic("smax", &[self.integer(least)], "").intrinsic("smin", &[self.integer(greatest)], "")
    }

    pub fn shift(self, name: &str, bits: usize) -> Self {
        self.binary(name, self.integer(bits as i64))
    }

    /// Whether any lane of a mask is set.
    pub fn any(self) -> Self {
        if self.count == 1 {
            self
        } else {
            self.writer.assign(BOOL, 1, format_args!("call i1 @llvm.vector.reduce.or({self})"))
        }
    }

    /// This address, `count` of `scalar` further on.
    pub fn advance(self, scalar: Scalar, count: Self) -> Self {
        if count.known() == Some(0) && count.count == 1 {
            return self;
        }
        self.writer.assign(
            Scalar::Pointer,
            count.count,
            format_args!("getelementptr {}, {self}, {count}", VectorType(scalar, 1)),
        )
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $integer:literal $float:literal),+) => {$(
        impl ops::$trait for Lanes<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(if self.scalar.is_float() { $float } else { $integer }, other)
            }
        }
    )+};
}

operators!(Add add "add" "fadd", Sub sub "sub" "fsub", Mul mul "mul" "fmul", Div div "udiv" "fdiv");
operators!(BitAnd bitand "and" "and", BitOr bitor "or" "or", BitXor bitxor "xor" "xor");

impl ops::Neg for Lanes<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.scalar.is_float() {
            self.writer.assign(self.scalar, self.count, format_args!("fneg {self}"))
        } else {
            self.integer(0) - self
        }
    }
}
