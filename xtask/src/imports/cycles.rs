//! Finds the cycles in each module's import graph.
//!
//! The nodes of that graph are the module's own items, named `self`, and each child together with its descendants.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::modules::{Import, ModuleTree};

/// The imports behind each (importer, imported) edge.
type Graph<'a> = BTreeMap<(&'a str, &'a str), Vec<&'a Import<'a>>>;

/// A strongly connected component of one module's import graph.
#[derive(Debug)]
pub(super) struct Cycle {
    module: String,
    nodes: Vec<String>,
    /// One line for each edge and file.
    edges: Vec<String>,
}

impl fmt::Display for Cycle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "import cycle in `{}` among {}:", self.module, self.nodes.join(", "))?;
        self.edges.iter().try_for_each(|edge| write!(formatter, "\n  {edge}"))
    }
}

pub(super) fn find_cycles(tree: &ModuleTree) -> Vec<Cycle> {
    let imports = tree.list_imports();
    let mut graphs = BTreeMap::<&[String], Graph>::new();
    for import in &imports {
        // An import is an edge in the graph of the nearest module that contains both of its ends.
        let depth = import.from.iter().zip(&import.to).take_while(|(from, to)| from == to).count();
        let [from, to] = [import.from, &import.to].map(|module| module.get(depth).map_or("self", String::as_str));
        graphs.entry(&import.from[..depth]).or_default().entry((from, to)).or_default().push(import);
    }
    let mut cycles = Vec::new();
    for (module, graph) in &graphs {
        for nodes in find_components(graph) {
            let edges = graph.iter().filter(|((from, to), _)| nodes.contains(from) && nodes.contains(to));
            cycles.push(Cycle {
                module: module.iter().fold("crate".to_owned(), |path, name| path + "::" + name),
                edges: edges.flat_map(|((from, to), imports)| describe_edge(from, to, imports)).collect(),
                nodes: nodes.into_iter().map(String::from).collect(),
            });
        }
    }
    cycles
}

/// Returns the strongly connected components that have more than one node.
fn find_components<'a>(graph: &Graph<'a>) -> BTreeSet<BTreeSet<&'a str>> {
    let components = graph.keys().map(|&(start, _)| {
        let mut nodes = find_reachable(graph, start);
        nodes.retain(|node| find_reachable(graph, node).contains(start));
        nodes
    });
    components.filter(|nodes| nodes.len() > 1).collect()
}

fn find_reachable<'a>(graph: &Graph<'a>, start: &'a str) -> BTreeSet<&'a str> {
    let mut reachable = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(node) = pending.pop() {
        if reachable.insert(node) {
            pending.extend(graph.keys().filter(|(from, _)| *from == node).map(|(_, to)| *to));
        }
    }
    reachable
}

/// Returns one line for each file in `imports`, with the longest form of each path that the file uses.
fn describe_edge(from: &str, to: &str, imports: &[&Import]) -> Vec<String> {
    let describe_file = |imports: &[&Import]| {
        let is_imported = |name| imports.iter().any(|other| other.path.first() != name && other.path.last() == name);
        let paths = imports.iter().map(|import| import.path).filter(|path| !is_imported(path.first()));
        let paths: Vec<_> = paths.map(|path| path.join("::")).collect();
        format!("{from} -> {to}: {} uses {}", imports[0].file.display(), paths.join(", "))
    };
    imports.chunk_by(|left, right| left.file == right.file).map(describe_file).collect()
}
