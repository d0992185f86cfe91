//! Orders the stages, and matches each artefact that a stage reads to the stage that makes it.

use std::collections::BTreeSet;

use petgraph::algo::astar;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Control, DfsEvent, depth_first_search};

use crate::{Invalid, Need, Node, Registry, Scope};

fn at_needs(node: &Node, position: Option<usize>, message: String) -> Invalid {
    let path = position.map_or("needs".into(), |position| format!("needs.{position}"));
    Invalid::setting(&path, message).under(&node.name).under("stages")
}

/// Takes nodes in file order, and returns them in dependency order with their `inputs` filled.
pub fn connect<S>(nodes: Vec<Node>, registry: &Registry<S>) -> Result<Vec<Node>, Invalid> {
    let order = dependency_order(&nodes)?;
    let mut rank = vec![0; nodes.len()];
    order.iter().enumerate().for_each(|(position, &index)| rank[index] = position);
    let mut ranked: Vec<(usize, Node)> = rank.iter().copied().zip(nodes).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut nodes: Vec<Node> = ranked.into_iter().map(|(_, node)| node).collect();
    nodes.iter_mut().flat_map(|node| &mut node.needs).for_each(|need| *need = rank[*need]);

    for index in 0..nodes.len() {
        let node = &nodes[index];
        let mut inputs = Vec::new();
        for need in &node.job.reads {
            let producers: BTreeSet<usize> = match need.scope {
                Scope::Listed | Scope::Upstream => {
                    producer(&nodes, node, need, registry)?.into_iter().collect()
                }
                Scope::EachListed => {
                    node.needs.iter().copied().filter(|&i| nodes[i].makes.contains(&need.artefact)).collect()
                }
                Scope::Lineage => ancestors(&nodes, node),
            };
            inputs.extend(producers.into_iter().map(|producer| (*need, producer)));
        }
        let is_useful = |&need: &usize| {
            node.accepts.iter().any(|accepted| {
                accepted.scope == Scope::Lineage || nodes[need].makes.contains(&accepted.artefact)
            })
        };
        if let Some(position) = node.needs.iter().position(|need| !is_useful(need)) {
            let message = format!(
                "a `{}` stage reads nothing that `{}` makes",
                node.kind, nodes[node.needs[position]].name
            );
            return Err(at_needs(node, Some(position), message).help("remove it from `needs`"));
        }
        nodes[index].inputs = inputs;
    }
    Ok(nodes)
}

/// As near to file order as the needs allow.
fn dependency_order(nodes: &[Node]) -> Result<Vec<usize>, Invalid> {
    let mut graph = DiGraph::<(), (), usize>::default();
    nodes.iter().for_each(|_| _ = graph.add_node(()));
    let edges = nodes
        .iter()
        .enumerate()
        .flat_map(|(index, node)| node.needs.iter().rev().map(move |&need| (index, need)));
    graph.extend_with_edges(edges);
    let mut order = Vec::new();
    let search = depth_first_search(&graph, graph.node_indices(), |event| {
        match event {
            DfsEvent::BackEdge(from, to) => return Control::Break((from, to)),
            DfsEvent::Finish(node, _) => order.push(node.index()),
            _ => {}
        }
        Control::Continue
    });
    let Some((from, to)) = search.break_value() else { return Ok(order) };
    let (_, path) =
        astar(&graph, to, |node: NodeIndex<usize>| node == from, |_| 1, |_| 0).unwrap_or_default();
    let names: Vec<&str> = path.iter().chain([&to]).map(|node| nodes[node.index()].name.as_str()).collect();
    let message = format!("the stages form a cycle: {}", names.join(" → "));
    let position =
        nodes[to.index()].needs.iter().position(|&need| need == path.get(1).unwrap_or(&to).index());
    Err(at_needs(&nodes[to.index()], position, message).help("each arrow is a `needs` entry; remove one"))
}

fn ancestors(nodes: &[Node], node: &Node) -> BTreeSet<usize> {
    let (mut found, mut pending) = (BTreeSet::new(), node.needs.clone());
    while let Some(index) = pending.pop() {
        if found.insert(index) {
            pending.extend(nodes[index].inputs.iter().map(|input| input.1));
        }
    }
    found
}

/// The nearest stage that makes the artefact: among those listed, or further up if the need allows.
fn producer<S>(
    nodes: &[Node],
    node: &Node,
    need: &Need,
    registry: &Registry<S>,
) -> Result<Option<usize>, Invalid> {
    let makes = |index: &usize| nodes[*index].makes.contains(&need.artefact);
    let names = |indices: &[usize], joint: &str| {
        indices.iter().map(|&i| format!("`{}`", nodes[i].name)).collect::<Vec<_>>().join(joint)
    };
    let mut generation: BTreeSet<usize> = node.needs.iter().copied().collect();
    while !generation.is_empty() {
        match generation.iter().copied().filter(makes).collect::<Vec<_>>()[..] {
            [only] => return Ok(Some(only)),
            [] if need.scope == Scope::Upstream => {
                generation =
                    generation.iter().flat_map(|&i| nodes[i].inputs.iter().map(|input| input.1)).collect()
            }
            [] => break,
            ref several => {
                let message = format!("{} each offer the {}", names(several, " and "), need.artefact);
                return Err(at_needs(node, None, message).help("list exactly one of them in `needs`"));
            }
        }
    }
    if !need.required {
        return Ok(None);
    }
    let fitting: Vec<usize> = (0..nodes.len()).filter(makes).collect();
    let help = match registry.kinds.iter().find(|kind| kind.makes.contains(&need.artefact)) {
        Some(kind) if fitting.is_empty() => {
            format!("add a stage of kind `{}`, and list it in `needs`", kind.name)
        }
        _ => format!("add {} to `needs`", names(&fitting, " or ")),
    };
    Err(at_needs(
        node,
        None,
        format!("a `{}` stage reads the {}, which none of its needs makes", node.kind, need.artefact),
    )
    .help(help))
}
