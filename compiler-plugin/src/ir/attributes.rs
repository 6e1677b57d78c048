//! Reads attributes. IREE exports no C API for StableHLO's own, so those are read as printed.

use super::op::Op;
use melior::ir::{
    Attribute, Type, TypeLike,
    attribute::{
        ArrayAttribute, AttributeLike, DenseElementsAttribute, DenseI64ArrayAttribute, DictionaryAttribute,
        FloatAttribute, IntegerAttribute, StringAttribute,
    },
};

/// The C API has a separate accessor for each signedness; the printed form covers them all.
fn integer(attribute: Attribute) -> Option<i128> {
    match IntegerAttribute::try_from(attribute).ok()?.to_string().split(' ').next()? {
        "true" => Some(1),
        "false" => Some(0),
        digits => digits.parse().ok(),
    }
}

impl<'c> Op<'c> {
    pub fn integer(self, name: &str) -> Option<i64> {
        integer(self.attribute(name)?)?.try_into().ok()
    }

    pub fn float(self, name: &str) -> Option<f64> {
        Some(FloatAttribute::try_from(self.attribute(name)?).ok()?.value())
    }

    pub fn string(self, name: &str) -> Option<&'c str> {
        Some(StringAttribute::try_from(self.attribute(name)?).ok()?.value())
    }

    /// Whether a unit or boolean attribute is set.
    pub fn flag(self, name: &str) -> bool {
        self.attribute(name).is_some_and(|attribute| attribute.is_unit() || attribute.to_string() == "true")
    }

    pub fn is_public(self) -> bool {
        self.string("sym_visibility").is_none_or(|visibility| visibility == "public")
    }

    /// An `array<i64>` of axes or lengths.
    pub fn list(self, name: &str) -> Option<Vec<usize>> {
        self.signed_list(name)?.into_iter().map(|number| number.try_into().ok()).collect()
    }

    pub fn signed_list(self, name: &str) -> Option<Vec<i64>> {
        let array = DenseI64ArrayAttribute::try_from(self.attribute(name)?).ok()?;
        (0..array.len()).map(|index| array.element(index).ok()).collect()
    }

    /// The rows of a dense matrix of two columns, such as padding.
    pub fn pairs(self, name: &str) -> Option<Vec<[i64; 2]>> {
        let matrix = DenseElementsAttribute::try_from(self.attribute(name)?).ok()?;
        let pair = |row: usize| Some([matrix.i64_element(2 * row).ok()?, matrix.i64_element(2 * row + 1).ok()?]);
        (0..matrix.len() / 2).map(pair).collect()
    }

    /// The case of one of StableHLO's enums, such as `LT`.
    pub fn case(self, name: &str) -> Option<String> {
        Some(self.attribute(name)?.to_string().trim_end_matches('>').rsplit([' ', '<']).next()?.to_owned())
    }

    /// The numbers in a field of one of StableHLO's structs, which omit those that are empty or zero.
    pub fn field(self, name: &str, field: &str) -> Vec<usize> {
        let text = self.attribute(name).map(|it| it.to_string().replace('<', " ")).unwrap_or_default();
        let value = text.split_once(&format!(" {field} = ")).map_or("", |(_, rest)| rest);
        let numbers = value.split(char::is_alphabetic).next().unwrap_or_default();
        numbers.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect()
    }

    /// The target, if this is a custom call.
    pub fn call_target(self) -> Option<&'c str> {
        self.string("call_target_name")
    }

    /// An entry of the dictionary in which a custom call or a composite has its parameters.
    pub fn parameter(self, name: &str) -> Option<Attribute<'c>> {
        let places = ["backend_config", "mhlo.backend_config", "mhlo.attributes", "composite_attributes"];
        let mut dictionaries =
            places.into_iter().filter_map(|it| DictionaryAttribute::try_from(self.attribute(it)?).ok());
        dictionaries.find_map(|dictionary| dictionary.element_by_name(name))
    }

    /// A boolean counts as 0 or 1.
    pub fn integer_parameter(self, name: &str) -> Option<i64> {
        integer(self.parameter(name)?)?.try_into().ok()
    }

    /// The dictionary of each argument (`arg_attrs`) or result (`res_attrs`) of a function.
    pub fn port_attributes(self, list: &str) -> Vec<DictionaryAttribute<'c>> {
        let Some(ports) = self.attribute(list).and_then(|ports| ArrayAttribute::try_from(ports).ok()) else {
            return Vec::new();
        };
        (0..ports.len()).filter_map(|index| ports.element(index).ok()?.try_into().ok()).collect()
    }

    /// The elements of a constant of at most 8 bits each, in row-major order. A splat has one.
    pub fn integers(self) -> Option<Vec<i128>> {
        if let Some(only) = self.splat() {
            return Some(vec![only as i128]);
        }
        // Printed by itself, an attribute of more than 100 elements is in hex, with a byte for each narrow one.
        let text = self.attribute("value")?.to_string();
        let literal = text.strip_prefix("dense<")?.split('>').next()?;
        match literal.trim_matches('"').strip_prefix("0x") {
            Some(hex) => (0..hex.len()).step_by(2).map(|at| i128::from_str_radix(&hex[at..at + 2], 16).ok()).collect(),
            None => Some(literal.split(['[', ']', ',', ' ']).flat_map(str::parse).collect()),
        }
    }

    /// A dense constant's elements in row-major order, with a byte for each boolean, and whether one stands for all.
    pub fn dense_bytes(self, element_bytes: usize) -> Option<(&'c [u8], bool)> {
        let elements = DenseElementsAttribute::try_from(self.attribute("value")?).ok()?;
        // SAFETY: the attribute holds dense elements of that size, which live as long as the context.
        unsafe {
            let is_splat = mlir_sys::mlirDenseElementsAttrIsSplat(elements.to_raw());
            let length = element_bytes * if is_splat { 1 } else { elements.len() };
            let start = mlir_sys::mlirDenseElementsAttrGetRawData(elements.to_raw()).cast();
            Some((if length == 0 { &[] } else { std::slice::from_raw_parts(start, length) }, is_splat))
        }
    }

    /// The bytes of a `dense_resource` constant. The C API has no accessor for most of their types.
    pub fn resource_bytes(self) -> Option<Vec<u8>> {
        const ALIGNMENT_DIGITS: usize = 8;
        (!self.attribute("value")?.is_dense_elements()).then_some(())?;
        // Only an op without a parent is printed with its resources.
        let text = (*self.inner).clone().to_string();
        let blob = text.split_once("dialect_resources:")?.1.split_once(": \"0x")?.1.split_once('"')?.0;
        hex::decode(blob.get(ALIGNMENT_DIGITS..)?).ok()
    }

    pub fn set_bytes(self, name: &str, bytes: &[u8]) {
        let of_type = Type::parse(self.context, &format!("tensor<{}xi8>", bytes.len())).expect("it is a builtin type");
        // SAFETY: the type has as many bytes, which are copied.
        let dense = unsafe {
            Attribute::from_raw(mlir_sys::mlirDenseElementsAttrRawBufferGet(
                of_type.to_raw(),
                bytes.len(),
                bytes.as_ptr().cast(),
            ))
        };
        self.set_attribute(name, dense);
    }

    /// The value of a real constant whose elements are all equal.
    pub fn splat(self) -> Option<f64> {
        let elements = DenseElementsAttribute::try_from(self.attribute("value")?).ok()?;
        // SAFETY: the attribute holds dense elements, and is asked for its splat only if it is one.
        let value = unsafe {
            mlir_sys::mlirDenseElementsAttrIsSplat(elements.to_raw())
                .then(|| Attribute::from_raw(mlir_sys::mlirDenseElementsAttrGetSplatValue(elements.to_raw())))?
        };
        FloatAttribute::try_from(value).ok().map(|float| float.value()).or_else(|| Some(integer(value)? as f64))
    }
}
