//! Cuts a large collective into pieces, together with the kernels that make its operand or need its result. One piece
//! then travels while the next is computed.

use crate::{
    analysis::{Overlap, bytes_exchanged, reorderable},
    batch::{Batch, Cut, Facts, kernel_of, shortened},
    edit::Editor,
    element::Element,
    graph::{BlockId, Graph, Node, NodeId, Op, Type, Value},
    view::{View, strides},
};
use manifest::{
    Kernel, Kind,
    native::{Transfer, Work},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// The first that leaves pieces of so many bytes is taken.
const COUNTS: [usize; 3] = [8, 4, 2];
const FEWEST_BYTES_IN_A_PIECE: usize = 1 << 20;
/// A product that is thinner spends its time on packing its other operand again.
const THINNEST_PRODUCT: usize = 256;
/// Shorter runs of adjacent bytes are slow to take apart.
const SHORTEST_RUN: usize = 256;
/// Bounds the search, and the code.
const MOST_NODES: usize = 100;

/// A value is seen as `[rows, pieces, rest]`, whatever its shape.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Rows(usize);

/// The nodes that are computed piece by piece.
struct Region {
    count: usize,
    /// In the block's order. The last gives the only result that is needed whole.
    members: Vec<Member>,
}

struct Member {
    id: NodeId,
    rows: Rows,
    /// `None` for one that every piece needs whole.
    operands: Vec<Option<Rows>>,
}

struct Search<'a> {
    graph: &'a Graph,
    facts: &'a Facts,
    overlap: Overlap,
    nodes: &'a [NodeId],
    positions: FxHashMap<NodeId, usize>,
    /// How many times the function uses each value.
    uses: &'a FxHashMap<Value, usize>,
    /// The nodes of earlier regions.
    taken: FxHashSet<NodeId>,
}

/// The collective that a region is for.
#[derive(Clone, Copy)]
struct Subject {
    id: NodeId,
    count: usize,
    /// Into how many parts the operand and the result are divided, one for each member of the group.
    parts: [usize; 2],
}

/// Says whether it has changed the function, which must then be built anew. `group_sizes` are by grouping.
pub fn cut_into_pieces(graph: &mut Graph, function: BlockId, overlap: Overlap, group_sizes: &[Option<usize>]) -> bool {
    let all = graph.walk(function);
    if all.iter().all(|id| Subject::of(graph, *id, overlap, group_sizes).is_none()) {
        return false;
    }
    let blocks = Vec::from_iter(all.iter().flat_map(|id| graph[*id].op.blocks()).copied().chain([function]));
    let (facts, mut uses, mut has_changed) = (Facts::of(graph, function, false), FxHashMap::default(), false);
    let used = all.iter().flat_map(|id| &graph[*id].operands).chain(blocks.iter().flat_map(|it| &graph[*it].yields));
    used.for_each(|value| *uses.entry(*value).or_default() += 1);
    for block in blocks {
        // Nothing moves from a loop's test into its body.
        let mut changed = graph[block].nodes.clone();
        let nodes =
            &changed.split_off(changed.iter().position(|it| graph[*it].op == Op::Exit).map_or(0, |exit| exit + 1));
        let (positions, taken) = (nodes.iter().copied().zip(0..).collect(), FxHashSet::default());
        let mut search = Search { graph, facts: &facts, overlap, nodes, positions, uses: &uses, taken };
        let subjects = nodes.iter().filter_map(|id| Subject::of(graph, *id, overlap, group_sizes));
        let regions = FxHashMap::from_iter(subjects.filter_map(|it| search.take_best(it)).map(|it| (it.last().id, it)));
        let taken = search.taken;
        for id in nodes {
            match regions.get(id) {
                Some(region) => changed.extend(region.build(graph)),
                None => changed.extend((!taken.contains(id)).then_some(*id)),
            }
        }
        graph.blocks[block.0 as usize].nodes = changed;
        has_changed |= !regions.is_empty();
    }
    has_changed
}

impl Subject {
    fn of(graph: &Graph, id: NodeId, overlap: Overlap, group_sizes: &[Option<usize>]) -> Option<Self> {
        let node = &graph[id];
        let transfer = reorderable(graph, node).filter(|it| overlap.is_worth_it(graph, node) && !it.is_conditional)?;
        let fits = |count: &usize| bytes_exchanged(graph, node) >= count * FEWEST_BYTES_IN_A_PIECE;
        let count = COUNTS.into_iter().find(fits).or((overlap == Overlap::All).then_some(2))?;
        let size = || group_sizes[transfer.grouping];
        let parts = match transfer.kind {
            Kind::AllGather => [1, size()?],
            Kind::ReduceScatter => [size()?, 1],
            Kind::AllToAll => [size()?; 2],
            _ => [1, 1],
        };
        Some(Self { id, count, parts })
    }
}

impl Rows {
    /// The axis that is cut, and into how many stretches it is divided before that.
    fn place_in(self, tensor: &Type, count: usize) -> Option<(usize, usize)> {
        (0..tensor.shape.len()).find_map(|axis| {
            let before: usize = tensor.shape[..axis].iter().product();
            let stretches = self.0.is_multiple_of(before).then_some(self.0 / before)?;
            tensor.shape[axis].is_multiple_of(stretches * count).then_some((axis, stretches))
        })
    }

    fn along(tensor: &Type, axis: usize, stretches: usize) -> Self {
        Self(tensor.shape[..axis].iter().product::<usize>() * stretches)
    }

    /// One that no axis suits is flat. Only reshapes and collectives take those.
    fn piece_of(self, tensor: &Type, count: usize) -> Type {
        let Some((axis, _)) = self.place_in(tensor, count) else {
            return Type::new(tensor.element, &[tensor.count() / count]);
        };
        let mut shape = tensor.shape.to_vec();
        shape[axis] /= count;
        Type::new(tensor.element, &shape)
    }

    /// The tensor with an axis for the pieces, and that axis. It only splits axes if it can, so that it is a view.
    fn split(self, tensor: &Type, count: usize) -> (Type, usize) {
        let (before, length, after) = match self.place_in(tensor, count) {
            Some((axis, stretches)) => (
                [&tensor.shape[..axis], &[stretches]].concat(),
                tensor.shape[axis] / stretches,
                &tensor.shape[axis + 1..],
            ),
            None => (vec![self.0], tensor.count() / self.0, &[][..]),
        };
        (Type::new(tensor.element, &[&before[..], &[count, length / count], after].concat()), before.len())
    }
}

fn is_reshape(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Reshape | Op::View(_)) && graph.renames(node)
}

impl Search<'_> {
    /// The region with the most work in kernels, and of those the one with the most pieces.
    fn take_best(&mut self, subject: Subject) -> Option<Region> {
        let graph = self.graph;
        let mut roots = Vec::new();
        let (mut operand, [sent, received]) = (graph[subject.id].operands[0], subject.parts);
        while let Some(reshape) = graph.definition(operand).filter(|node| is_reshape(graph, node)) {
            operand = reshape.operands[0];
        }
        for axis in 0..graph[operand].shape.len() {
            let rows = Rows::along(&graph[operand], axis, 1).0.max(sent);
            roots.extend(rows.is_multiple_of(sent).then_some((subject.id, Rows(rows / sent * received))));
        }
        if let Some(kernel) = self.first_kernel_after(subject.id) {
            let result = &graph[graph[kernel].results[0]];
            let each = |axis| [1, received].map(|stretches| (kernel, Rows::along(result, axis, stretches)));
            roots.extend((0..result.shape.len()).flat_map(each));
        }
        let counts = COUNTS.into_iter().filter(|count| *count <= subject.count);
        let tried = counts.flat_map(|count| roots.iter().map(move |root| (Subject { count, ..subject }, *root)));
        let regions = Vec::from_iter(tried.filter_map(|(subject, root)| self.grow(subject, root)));
        let is_enough = |it: &Region| it.kernel_bytes(graph) >= bytes_exchanged(graph, &graph[subject.id]) / 2;
        // What comes after the collective is left to the next one, if this can do without it.
        let merit = |it: &Region| (it.last().id == subject.id, it.kernel_bytes(graph));
        let best = regions.into_iter().filter(is_enough).rev().max_by_key(merit)?;
        self.taken.extend(best.members.iter().map(|member| member.id));
        Some(best)
    }

    fn first_kernel_after(&self, exchange: NodeId) -> Option<NodeId> {
        let (graph, mut reached) = (self.graph, FxHashSet::from_iter([self.graph[exchange].results[0]]));
        for &id in self.nodes[self.positions[&exchange]..].iter().take(MOST_NODES) {
            if graph[id].operands.iter().any(|it| reached.contains(it)) {
                if kernel_of(graph, &graph[id]).is_some() {
                    return Some(id);
                }
                reached.extend(&graph[id].results);
            }
        }
        None
    }

    /// Goes back from the root, through the nodes whose users all want the same pieces of them.
    fn grow(&self, subject: Subject, (root, rows): (NodeId, Rows)) -> Option<Region> {
        let graph = self.graph;
        let (mut members, mut wanted) = (Vec::new(), FxHashMap::<Value, Vec<Option<Rows>>>::default());
        let mut candidates = BTreeSet::from([self.positions[&root]]);
        while let Some(id) = candidates.pop_last().map(|position| self.nodes[position]) {
            let result = graph[id].results[0];
            let agreed = || {
                let all = wanted.get(&result).filter(|all| all.len() == self.uses[&result])?;
                all[0].filter(|_| all.iter().all(|it| *it == all[0]))
            };
            let rows = if id == root { Some(rows) } else { agreed() };
            let Some(member) = rows.and_then(|rows| self.member(subject, id, rows)) else { continue };
            for (operand, rows) in graph[id].operands.iter().zip(&member.operands) {
                wanted.entry(*operand).or_default().push(*rows);
                candidates.extend(graph.node_of(*operand).and_then(|it| self.positions.get(&it)));
            }
            members.push(member);
            if members.len() == MOST_NODES {
                break;
            }
        }
        members.reverse();
        members.iter().any(|member| member.id == subject.id).then_some(Region { count: subject.count, members })
    }

    fn member(
        &self,
        Subject { id: exchange, count, parts: [sent, received] }: Subject,
        id: NodeId,
        rows: Rows,
    ) -> Option<Member> {
        let (graph, node) = (self.graph, &self.graph[id]);
        let (result, is_small_test) = (&graph[node.results[0]], self.overlap == Overlap::All);
        (node.results.len() == 1 && !self.taken.contains(&id) && result.count().is_multiple_of(rows.0 * count))
            .then_some(())?;
        let mut operands = vec![None; node.operands.len()];
        if id == exchange {
            let has_runs = is_small_test || result.bytes() / rows.0 / count >= SHORTEST_RUN;
            (rows.0.is_multiple_of(received) && has_runs).then_some(())?;
            operands[0] = Some(Rows(rows.0 / received * sent));
            return Some(Member { id, rows, operands });
        } else if is_reshape(graph, node) {
            return Some(Member { id, rows, operands: vec![Some(rows)] });
        }
        let (axis, stretches) = rows.place_in(result, count)?;
        match (&node.op, kernel_of(graph, node).map(|call| &call.kernel)) {
            (_, Some(Kernel::Product(_))) if !is_small_test && result.shape[axis] / count < THINNEST_PRODUCT => {
                return None;
            }
            (Op::Elementwise(_) | Op::View(_) | Op::Concatenate(_), _) | (_, Some(_)) => {}
            _ => return None,
        }
        let batch = Batch { graph, facts: self.facts, members: stretches * count };
        let cuts = node.operands.iter().zip(batch.operand_cuts(node, Some(axis), |_| true)?);
        for (rows, (operand, cut)) in operands.iter_mut().zip(cuts) {
            *rows = cut.map(|axis| Rows::along(&graph[*operand], axis, stretches));
            (rows.map(|it| it.place_in(&graph[*operand], count)) == cut.map(|axis| Some((axis, stretches))))
                .then_some(())?;
        }
        Some(Member { id, rows, operands })
    }
}

impl Region {
    fn last(&self) -> &Member {
        &self.members[self.members.len() - 1]
    }

    /// A measure of its work.
    fn kernel_bytes(&self, graph: &Graph) -> usize {
        let kernels = self.members.iter().map(|it| &graph[it.id]).filter(|node| kernel_of(graph, node).is_some());
        kernels.flat_map(|node| node.operands.iter().chain(&node.results)).map(|it| graph[*it].bytes()).sum()
    }

    /// Gives the nodes that stand for it.
    fn build(&self, graph: &mut Graph) -> Vec<NodeId> {
        let (result, location) = (graph[self.last().id].results[0], graph[self.last().id].location);
        let mut editor = Editor::new(graph.depth(result), location);
        let (split, axis) = self.last().rows.split(&graph[result], self.count);
        let (mut whole, layer) = (editor.add(graph, Op::Undefined, &[], split.clone()), one_layer(&split, axis));
        for number in 0..self.count {
            let mut pieces = FxHashMap::default();
            for member in &self.members {
                let piece = self.piece(graph, &mut editor, member, number, &pieces);
                pieces.insert(graph[member.id].results[0], piece);
            }
            let (piece, apart) =
                (editor.add(graph, Op::Reshape, &[pieces[&result]], layer.clone()), strides(&split.shape));
            let offsets =
                editor.filled(graph, Type::new(Element::I64, &layer.shape), (number as i64 * apart[axis]).into());
            let is_inside = editor.filled(graph, Type::new(Element::Bool, &layer.shape), 1);
            let update = Op::Update { strides: apart, fold: None, is_disjoint: true };
            whole = editor.add(graph, update, &[whole, piece, offsets, is_inside], split.clone());
        }
        let whole = editor.add(graph, Op::Reshape, &[whole], graph[result].clone());
        editor.redefine(graph, result, whole);
        editor.nodes
    }

    /// `pieces` has those of the earlier members.
    fn piece(
        &self,
        graph: &mut Graph,
        editor: &mut Editor,
        member: &Member,
        number: usize,
        pieces: &FxHashMap<Value, Value>,
    ) -> Value {
        let (node, count) = (graph[member.id].clone(), self.count);
        let result = [member.rows.piece_of(&graph[node.results[0]], count)];
        editor.location = node.location;
        let operand = |(&value, rows): (&Value, &Option<Rows>)| match (rows, pieces.get(&value)) {
            (None, _) => value,
            (_, Some(piece)) => *piece,
            (Some(rows), None) => {
                let (split, axis) = rows.split(&graph[value], count);
                let (mut view, layer) = (View::identity(split.shape.len()), one_layer(&split, axis));
                view.origin[axis] = number as i64;
                let split = editor.add(graph, Op::Reshape, &[value], split);
                let layer = editor.add(graph, Op::View(view), &[split], layer);
                editor.add(graph, Op::Reshape, &[layer], rows.piece_of(&graph[value], count))
            }
        };
        let operands = Vec::from_iter(node.operands.iter().zip(&member.operands).map(operand));
        let cut = |value: Value, rows: Option<Rows>| -> Cut { Some(rows?.place_in(&graph[value], count)?.0) };
        let work = match graph.work(&node) {
            Some(Work::Exchange(it)) => {
                Work::Exchange(Transfer { counts: it.counts.map(|it| it / count), ..it.clone() })
            }
            Some(Work::Kernel(call)) => {
                let cuts = Vec::from_iter(node.operands.iter().zip(&member.operands).map(|(it, rows)| cut(*it, *rows)));
                Work::Kernel(shortened(call, (&cuts, cut(node.results[0], Some(member.rows))), |length| length / count))
            }
            _ if is_reshape(graph, &node) => return editor.add_all(graph, Op::Reshape, &operands, &result)[0],
            _ => return editor.add_all(graph, node.op, &operands, &result)[0],
        };
        editor.call(graph, work, &operands, &result)[0]
    }
}

fn one_layer(tensor: &Type, axis: usize) -> Type {
    let mut shape = tensor.shape.to_vec();
    shape[axis] = 1;
    Type::new(tensor.element, &shape)
}
