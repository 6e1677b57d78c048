//! A function's buffers, and then its steps.

use super::names::{Names, listed, op_name};
use crate::{
    graph::{BlockId, Graph, Node, Value},
    plan::{Base, Body, Home, Layout, Loop, Move, Nest, Place, Plan, Step},
};

struct Printer<'a> {
    graph: &'a Graph,
    layout: &'a Layout,
    names: Names,
    lines: Vec<String>,
}

pub fn plan(graph: &Graph, function: BlockId, Plan { body, layout }: &Plan) -> String {
    let mut printer = Printer { graph, layout, names: Names::of(graph, function), lines: Vec::new() };
    for (number, buffer) in layout.buffers.iter().enumerate() {
        let home = match buffer.home {
            Home::Scratch { offset } => format!("scratch at {offset}"),
            Home::Argument(position) if layout.overwritten.contains(&position) => {
                format!("argument {position}, overwritten")
            }
            Home::Argument(position) => format!("argument {position}"),
            Home::Result(position) => format!("result {position}"),
            Home::State { of } => format!("state in b{of}"),
        };
        printer.lines.push(format!("b{number}: {} bytes, {home}", buffer.bytes));
    }
    printer.body(body, function, "");
    printer.lines.join("\n") + "\n"
}

impl Printer<'_> {
    fn placed(&self, values: &[Value]) -> String {
        listed(values.iter().map(|&value| match self.layout.place(value) {
            Place { base: Base::Registers(own), .. } if own == value => self.names.one(value),
            place => format!("{}@{}", self.names.one(value), self.place(place)),
        }))
    }

    fn place(&self, Place { base, offset }: Place) -> String {
        let base = match base {
            Base::Buffer(buffer) => format!("b{buffer}"),
            Base::Constant(index) => format!("c{index}"),
            Base::Registers(value) => self.names.one(value),
        };
        if offset == 0 { base } else { format!("{base}+{offset}") }
    }

    fn body(&mut self, body: &Body, block: BlockId, margin: &str) {
        let (graph, inner) = (self.graph, format!("{margin}  "));
        for step in &body.steps {
            let line = match step {
                Step::Nest(nest) => self.nest(nest),
                Step::Alias(node) | Step::Call(node) | Step::While(node, _) | Step::Case(node, _) => {
                    self.node(&graph[*node])
                }
                Step::Start(node) => format!("start {}", self.node(&graph[*node])),
                Step::Wait(node) => format!("wait {}", self.placed(&graph[*node].results)),
                Step::Copy(copy) => self.copy(copy),
                Step::Exit(goes_on) => format!("exit_unless {}", self.placed(&[*goes_on])),
            };
            self.lines.push(format!("{margin}{line}"));
            if let Step::While(node, _) | Step::Case(node, _) = step {
                for (body, &block) in step.bodies().iter().zip(graph[*node].op.blocks()) {
                    self.lines.push(format!("{margin}({}) {{", self.placed(&graph[block].parameters)));
                    self.body(body, block, &inner);
                    self.lines.push(format!("{margin}}}"));
                }
            }
        }
        for copy in &body.moves {
            self.lines.push(format!("{margin}{}", self.copy(copy)));
        }
        for rotation in &body.rotations {
            self.lines.push(format!("{margin}rotate {}", listed(rotation.buffers.iter().map(|it| format!("b{it}")))));
        }
        self.lines.push(format!("{margin}yield {}", self.placed(&graph[block].yields)));
    }

    fn node(&self, node: &Node) -> String {
        let line =
            format!("{} = {} {}", self.placed(&node.results), op_name(self.graph, node), self.placed(&node.operands));
        line.trim_end().into()
    }

    fn copy(&self, copy: &Move) -> String {
        format!("copy {} from {} to {}", self.names.one(copy.value), self.place(copy.from), self.place(copy.to))
    }

    fn nest(&self, nest: &Nest) -> String {
        let graph = self.graph;
        let each = |it: &Loop| format!("{} by {}{}", it.length, it.tile, if it.is_reduced { " reduced" } else { "" });
        let fused = nest.fused(graph).into_iter().map(|node| &graph[node]).filter(|node| !node.op.is_free());
        format!(
            "{} = {}{} [{}] reads({}) fuses({})",
            self.placed(&nest.outputs),
            if nest.is_inline { "inline " } else { "" },
            nest.name(),
            listed(nest.loops.iter().map(each)),
            self.placed(&Vec::from_iter(nest.leaves.iter().map(|leaf| leaf.value))),
            listed(fused.map(|node| op_name(graph, node))),
        )
    }
}
