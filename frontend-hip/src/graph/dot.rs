//! A graph as Graphviz text, with the words that AMD's runtime uses.

use std::ffi::c_uint;
use std::fmt::Write;

use ironstone_core::Operation;

use super::{GRAPHS, node_type};
use crate::abi::{Handle, Text};
use crate::error::{Code, Result};
use crate::work::{Call, Work};

fn label(work: &Work) -> String {
    let kind = node_type(&work.call).1;
    match (&work.operation, &work.call) {
        (Operation::Launch(launch), _) => format!("{kind}\n{}", launch.function().metadata().name),
        (_, Call::Copy(copy)) => format!("{kind}\n{}", copy.direction()),
        _ => kind.into(),
    }
}

/// Nodes are named by their handles, and each graph is a cluster.
fn write_graphs(text: &mut String, outermost: Handle) -> Result {
    // `None` closes a cluster, after those within it.
    let mut pending = vec![Some(outermost)];
    while let Some(next) = pending.pop() {
        let Some(handle) = next else {
            text.push_str("}\n");
            continue;
        };
        pending.push(None);
        let graph = GRAPHS.get(handle)?;
        let body = graph.body.lock();
        let _ = writeln!(text, "subgraph cluster_{handle} {{");
        for (_, node) in body.nodes.nodes() {
            let _ = writeln!(text, "  {} [label={:?}];", node.handle, label(&node.work));
            if let Call::Graph(child) = &node.work.call {
                pending.push(Some(child.0));
            }
        }
        for (from, to) in body.nodes.edges() {
            let ends = body.handles(&[from, to]);
            let _ = writeln!(text, "  {} -> {};", ends[0], ends[1]);
        }
    }
    Ok(())
}

api!(
    fn hipGraphDebugDotPrint(graph: Handle, path: Text, _flags: c_uint) -> Result {
        let mut text = String::from("digraph dot {\n");
        write_graphs(&mut text, graph)?;
        std::fs::write(path.to_path()?, text + "}\n").or(Err(Code::OperatingSystem))
    }
);
