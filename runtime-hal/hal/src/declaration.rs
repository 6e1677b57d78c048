//! Reads a function's types from the declaration that IREE stores with it, such as
//! `sync func @main(%input0: tensor<4xi32> {iree.abi.encoding = tensor<4xui32>}) -> ()`.

use manifest::TensorType;

/// The types of the arguments and of the results.
pub fn parse(declaration: &str) -> Result<[Vec<TensorType>; 2], String> {
    let unreadable = || format!("its declaration cannot be read: {declaration}");
    let rest = declaration
        .strip_prefix("sync func @")
        .ok_or("it is not a synchronous function with IREE's usual entry point")?;
    let (arguments, rest) = ports(rest).ok_or_else(unreadable)?;
    let (results, _) = ports(rest).ok_or_else(unreadable)?;
    let types = |ports: Vec<&str>| ports.into_iter().map(port_type).collect::<Result<Vec<_>, _>>();
    Ok([types(arguments)?, types(results)?])
}

/// The items of the first list in parentheses, and what follows it.
fn ports(text: &str) -> Option<(Vec<&str>, &str)> {
    let text = text.split_once('(')?.1;
    let (mut items, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0usize, false);
    for (index, character) in text.char_indices() {
        match character {
            // MLIR writes a quote within a string as \22.
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' | '{' | '[' => depth += 1,
            ',' | ')' if depth == 0 => {
                items.extend(Some(text[start..index].trim()).filter(|item| !item.is_empty()));
                start = index + 1;
                if character == ')' {
                    return Some((items, &text[start..]));
                }
            }
            ')' | '}' | ']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// IREE makes integers signless, and keeps the original type in an attribute.
fn port_type(port: &str) -> Result<TensorType, String> {
    let word_after = |marker| Some(port.split_once(marker)?.1.split([' ', ',', '}']).next().unwrap_or_default());
    let mut tensor: TensorType = word_after(": ").unwrap_or(port).parse()?;
    if word_after("iree.abi.encoding = ").is_some_and(|original| original.contains("ui")) {
        tensor.element = format!("u{}", tensor.element).parse().unwrap_or(tensor.element);
    }
    Ok(tensor)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DECLARATION: &str = r#"sync func @main(%input0: tensor<?x2xi8> {iree.abi.encoding = tensor<?x2xui8>, note = "a, b)"}, %x: tensor<complex<f32>>) -> ()"#;

    #[test]
    fn attributes_give_the_sign_and_nothing_else() {
        let [arguments, results] = parse(DECLARATION).unwrap();
        assert_eq!(
            arguments.iter().map(ToString::to_string).collect::<Vec<_>>(),
            ["tensor<?x2xui8>", "tensor<complex<f32>>"]
        );
        assert_eq!(results, []);
    }

    #[test]
    fn a_declaration_cut_short_is_refused() {
        assert!((0..DECLARATION.len()).all(|length| parse(&DECLARATION[..length]).is_err()));
    }
}
