//! The app's routes, in the order in which actix tries them.
//!
//! A `ResourceMap` lists them only through `Debug`, which a test pins. Should that change, the list is
//! empty and actix is asked for each path, which is slower and merges some routes, but lifts no limit.

use actix_web::dev::ResourceMap;

#[derive(Clone)]
pub(super) struct Listed {
    /// What actix calls the route: the first pattern of each scope and of the resource, joined.
    pub name: String,
    /// The same with any of their patterns.
    pub patterns: Vec<String>,
    /// Whether it also takes every path below, as a folder of files does.
    pub is_prefix: bool,
}

pub(super) fn list(map: &ResourceMap) -> Vec<Listed> {
    let printed = format!("{map:#?}");
    let mut lines = printed.lines().map(|line| (line.len() - line.trim_start().len(), line.trim_start()));
    // Each enclosing scope with its indentation, and then the current node.
    let (mut enclosing, mut routes) = (Vec::<(usize, Listed)>::new(), Vec::new());
    while let Some((depth, line)) = lines.next() {
        match line {
            // This lists the named routes a second time.
            "named: {" => drop(lines.find(|(end, _)| *end == depth)),
            "patterns: Single(" | "patterns: List(" => {
                let quoted =
                    lines.by_ref().take_while(|(inner, _)| *inner > depth).filter(|(_, it)| it.starts_with('"'));
                let own = quoted.map(|(_, it)| serde_json::from_str(it.trim_end_matches(',')).ok());
                let Some(own) = own.collect::<Option<Vec<String>>>() else { return Vec::new() };
                enclosing.retain(|(outer, _)| *outer < depth);
                enclosing.push((depth, below(enclosing.last().map(|(_, scope)| scope), &own)));
            }
            "is_prefix: true," => enclosing.last_mut().into_iter().for_each(|(_, node)| node.is_prefix = true),
            "nodes: None," => routes.extend(enclosing.last().map(|(_, route)| route.clone())),
            _ => {}
        }
    }
    routes
}

fn below(scope: Option<&Listed>, own: &[String]) -> Listed {
    let root = [String::new()];
    let outer = scope.map_or(&root[..], |scope| &scope.patterns);
    let patterns: Vec<_> = outer.iter().flat_map(|outer| own.iter().map(move |own| format!("{outer}{own}"))).collect();
    Listed { name: patterns.first().cloned().unwrap_or_default(), patterns, is_prefix: false }
}
