//! A function's graph, a node on each line.

use super::names::{Names, listed, op_name, scalar_op_name};
use crate::{
    element::Element,
    graph::{BlockId, Fold, Graph, Node, Op, Value},
    view::View,
};

struct Printer<'a> {
    graph: &'a Graph,
    names: Names,
    text: String,
}

pub fn graph(graph: &Graph, function: BlockId) -> String {
    let mut printer = Printer { graph, names: Names::of(graph, function), text: "function".into() };
    printer.block(function, "");
    printer.text + "\n"
}

impl Printer<'_> {
    fn typed(&self, values: &[Value]) -> String {
        listed(
            values
                .iter()
                .map(|&it| format!("{}: {}{:?}", self.names.one(it), self.graph[it].element, self.graph[it].shape)),
        )
    }

    fn block(&mut self, block: BlockId, margin: &str) {
        let (graph, inner) = (self.graph, format!("{margin}  "));
        self.text += &format!(" ({}) {{\n", self.typed(&graph[block].parameters));
        for node in graph[block].nodes.iter().map(|node| &graph[*node]) {
            let results = if node.results.is_empty() { String::new() } else { self.typed(&node.results) + " =" };
            let words = [results, op_name(graph, node), self.names.list(&node.operands), self.details(node)];
            self.text += &inner;
            self.text += &Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" ");
            for block in node.op.blocks().iter().copied().chain(node.fold().and_then(Fold::block)) {
                self.block(block, &inner);
            }
            self.text += "\n";
        }
        self.text += &format!("{inner}yield {}\n{margin}}}", self.names.list(&graph[block].yields));
    }

    fn details(&self, node: &Node) -> String {
        match &node.op {
            Op::Scalar(bits) => number(self.graph[node.results[0]].element, *bits),
            Op::Constant(index) => format!("c{index}"),
            Op::View(view) => format!("at [{}]", listed((0..view.origin.len()).map(|axis| coordinate(view, axis)))),
            Op::Concatenate(axis) => format!("along {axis}"),
            Op::Take(strides) => format!("strides {strides:?}"),
            Op::Reduce { axes, fold, parts: 1 } => format!("along {axes:?} {}", fold_name(fold)),
            Op::Reduce { axes, fold, parts } => format!("along {axes:?} in {parts} parts {}", fold_name(fold)),
            Op::Update { strides, fold: None, .. } => format!("strides {strides:?}"),
            Op::Update { strides, fold: Some(fold), .. } => format!("strides {strides:?} {}", fold_name(fold)),
            _ => String::new(),
        }
    }
}

fn number(element: Element, bits: u64) -> String {
    match element {
        Element::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        Element::F64 => format!("{:?}", f64::from_bits(bits)),
        Element::Narrow(_) => format!("{bits:#x}"),
        _ => element.decode(bits).to_string(),
    }
}

/// The index along one of the operand's axes, such as `2*i0 + 1`.
fn coordinate(view: &View, axis: usize) -> String {
    let terms = view.steps.iter().enumerate().filter_map(|(own, step)| match step[axis] {
        0 => None,
        1 => Some(format!("i{own}")),
        far => Some(format!("{far}*i{own}")),
    });
    let mut terms = Vec::from_iter(terms);
    if view.origin[axis] != 0 || terms.is_empty() {
        terms.push(view.origin[axis].to_string());
    }
    terms.join(" + ")
}

fn fold_name(fold: &Fold) -> String {
    match fold {
        Fold::Plain(ops) => format!("by {}", listed(ops.iter().copied().map(scalar_op_name))),
        Fold::Ordered(_) => "in order".into(),
        Fold::Selection { .. } => "by selection".into(),
    }
}
