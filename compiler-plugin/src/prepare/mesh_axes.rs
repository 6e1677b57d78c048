//! Expands `#stablehlo.replica_group_mesh_axes` into lists of ids.
//!
//! The compiler library exports no StableHLO C API, so this reads the attribute's printed form.

use crate::ir::Op;
use manifest::MAX_RANKS;

/// A factor of the mesh: `size` coordinates, each `stride` positions after the last.
#[derive(Clone, Copy)]
struct Factor {
    stride: usize,
    size: usize,
}

pub fn groups(module: Op, attribute: &str) -> Result<Vec<Vec<i64>>, String> {
    let malformed = || format!("has replica_groups that cannot be read: {attribute}");
    let mesh = match between(attribute, "mesh = @", ",") {
        Some(symbol) => {
            named_mesh(module, symbol).ok_or_else(|| format!("names a mesh @{symbol} that is not defined"))?
        }
        None => attribute.to_owned(),
    };
    let listed = between(&mesh, "axes=[", ">]").unwrap_or_default().split_inclusive('>');
    let axes =
        listed.map(|axis| Some((name_of(axis)?, axis.rsplit_once("size = ")?.1.trim_end_matches('>').parse().ok()?)));
    let axes: Vec<(&str, usize)> = axes.collect::<Option<_>>().ok_or_else(malformed)?;
    let devices = axes.iter().try_fold(1usize, |product, (_, size)| product.checked_mul(*size));
    let devices = devices.filter(|count| (1..=MAX_RANKS).contains(count)).ok_or_else(malformed)?;

    let mut factors: Vec<Factor> = Vec::new();
    for reference in attribute.split("axis_ref<").skip(1) {
        let name = name_of(reference).ok_or_else(malformed)?;
        let index = axes
            .iter()
            .position(|(axis, _)| *axis == name)
            .ok_or_else(|| format!("names an axis \"{name}\" that its mesh lacks"))?;
        let whole = Factor { stride: axes[index + 1..].iter().map(|(_, size)| size).product(), size: axes[index].1 };
        let factor =
            sub_axis(reference, whole).ok_or_else(|| format!("has a sub-axis that does not divide axis \"{name}\""))?;
        let nests = |outer: Factor, inner: Factor| outer.stride.is_multiple_of(inner.stride * inner.size);
        if factors.iter().any(|&other| !nests(factor, other) && !nests(other, factor)) {
            return Err(format!("uses overlapping parts of axis \"{name}\""));
        }
        factors.push(factor);
    }

    let ids = device_ids(&mesh, devices).ok_or_else(malformed)?;
    let offsets = factors.iter().fold(vec![0], |offsets, factor| {
        offsets.iter().flat_map(|offset| (0..factor.size).map(move |step| offset + step * factor.stride)).collect()
    });
    let firsts = (0..devices)
        .filter(|position| factors.iter().all(|factor| (position / factor.stride).is_multiple_of(factor.size)));
    Ok(firsts.map(|first| offsets.iter().map(|offset| ids[first + offset]).collect()).collect())
}

fn named_mesh(module: Op, symbol: &str) -> Option<String> {
    let definition = module.blocks()[0].ops().into_iter().find(|op| op.string("sym_name") == Some(symbol))?;
    Some(definition.attribute("mesh")?.to_string())
}

/// `(pre_size)size` is the middle factor of an axis seen as `[pre_size, size, rest]`.
fn sub_axis(reference: &str, whole: Factor) -> Option<Factor> {
    let Some((_, info)) = reference.split_once("sub_axis_info = ") else { return Some(whole) };
    let (pre_size, size): (usize, usize) =
        (between(info, "(", ")")?.parse().ok()?, between(info, ")", ">")?.parse().ok()?);
    let covered = pre_size.checked_mul(size).filter(|covered| whole.size.is_multiple_of(*covered))?;
    Some(Factor { stride: whole.stride * (whole.size / covered), size })
}

fn device_ids(mesh: &str, devices: usize) -> Option<Vec<i64>> {
    let listed = between(mesh, "device_ids", "> :").and_then(|text| Some(text.split_once("dense<")?.1));
    let ids: Vec<i64> = match listed {
        None | Some("") => (0..devices as i64).collect(),
        // MLIR prints long lists as the hex of their little-endian bytes.
        Some(hex) if hex.starts_with("\"0x") => {
            let words = hex.trim_matches('"').as_bytes()[2..].chunks(16);
            let word = |digits| Some(u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?.swap_bytes() as i64);
            words.map(word).collect::<Option<_>>()?
        }
        Some(list) => list.split(',').map(|id| id.trim_matches(['[', ']', ' ']).parse().ok()).collect::<Option<_>>()?,
    };
    (ids.len() == devices).then_some(ids)
}

fn name_of(text: &str) -> Option<&str> {
    between(text, "name = \"", "\"")
}

fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}
