//! Pieces of StableHLO text.

/// A module on `replicas` ranks whose `main` takes `%arg0`, `%arg1`, … and runs `body`.
pub fn module(replicas: usize, arguments: &[&str], results: &[&str], body: &str) -> String {
    module_with(&format!("mhlo.num_replicas = {replicas} : i32"), arguments, results, body)
}

pub fn module_with(attributes: &str, arguments: &[&str], results: &[&str], body: &str) -> String {
    let arguments: Vec<String> =
        arguments.iter().enumerate().map(|(index, tensor)| format!("%arg{index}: {tensor}")).collect();
    format!(
        "module attributes {{{attributes}}} {{\nfunc.func @main({}) -> ({}) {{\n{body}\n}}\n}}\n",
        arguments.join(", "),
        results.join(", ")
    )
}

/// A module whose `main` returns what one op makes of its argument.
pub fn one_op(replicas: usize, operand: &str, result: &str, op: &str) -> String {
    module(replicas, &[operand], &[result], &format!("%result = {op}\nreturn %result : {result}"))
}

/// `dense<…> : tensor<…>`, with ragged rows padded.
pub fn matrix(rows: &[Vec<usize>]) -> String {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let padded: Vec<Vec<i64>> =
        rows.iter().map(|row| (0..width).map(|i| row.get(i).map_or(-1, |id| *id as i64)).collect()).collect();
    if rows.is_empty() {
        "dense<> : tensor<0x0xi64>".into()
    } else {
        format!("dense<{padded:?}> : tensor<{}x{width}xi64>", rows.len())
    }
}

pub fn everyone(ranks: usize) -> Vec<Vec<usize>> {
    vec![(0..ranks).collect()]
}

/// A reducer region that applies one op.
pub fn region(op: &str, element: &str) -> String {
    let scalar = format!("tensor<{element}>");
    format!(
        "({{ ^bb0(%a: {scalar}, %b: {scalar}): %c = stablehlo.{op} %a, %b : {scalar} stablehlo.return %c : {scalar} }})"
    )
}

fn element_of(tensor: &str) -> &str {
    tensor.trim_end_matches('>').rsplit(['x', '<']).next().unwrap()
}

pub fn all_reduce_with(op: &str, operand: &str, tensor: &str, groups: &[Vec<usize>]) -> String {
    let (region, groups) = (region(op, element_of(tensor)), matrix(groups));
    format!("\"stablehlo.all_reduce\"({operand}) {region} {{replica_groups = {groups}}} : ({tensor}) -> {tensor}")
}

pub fn all_reduce(operand: &str, tensor: &str, groups: &[Vec<usize>]) -> String {
    all_reduce_with("add", operand, tensor, groups)
}

/// Runs `body`, which makes `%next` from `%value`, `count` times from `%arg0`. The last is `%loop#1`.
pub fn repeat(count: u64, tensor: &str, body: &str) -> String {
    format!(
        "%zero = stablehlo.constant dense<0> : tensor<i64>
         %loop:2 = stablehlo.while(%i = %zero, %value = %arg0) : tensor<i64>, {tensor}
         cond {{
           %count = stablehlo.constant dense<{count}> : tensor<i64>
           %more = stablehlo.compare LT, %i, %count : (tensor<i64>, tensor<i64>) -> tensor<i1>
           stablehlo.return %more : tensor<i1>
         }} do {{
           {body}
           %one = stablehlo.constant dense<1> : tensor<i64>
           %j = stablehlo.add %i, %one : tensor<i64>
           stablehlo.return %j, %next : tensor<i64>, {tensor}
         }}"
    )
}

/// `%branch` is what `on_rank_1` leaves in `%out` there, and what `elsewhere` does on other ranks.
pub fn branch_on_rank_1(tensor: &str, on_rank_1: &str, elsewhere: &str) -> String {
    format!(
        "%id = stablehlo.replica_id : tensor<ui32>
         %second = stablehlo.constant dense<1> : tensor<ui32>
         %is_second = stablehlo.compare EQ, %id, %second : (tensor<ui32>, tensor<ui32>) -> tensor<i1>
         %branch = \"stablehlo.if\"(%is_second) ({{
           {on_rank_1}
           stablehlo.return %out : {tensor}
         }}, {{
           {elsewhere}
           stablehlo.return %out : {tensor}
         }}) : (tensor<i1>) -> {tensor}"
    )
}
