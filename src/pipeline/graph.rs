//! Checking the stages' order, and sharing them out among threads.
//!
//! The `unsafe` code rests on this check: there is no cycle, and each editing stage comes before or
//! after every other stage.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::{BuildError, Driver, Wait};

/// All that is declared of a stage, but for its handler.
#[derive(Debug)]
pub(super) struct Node {
    pub(super) name: String,
    edits: bool,
    /// Whether its handler is told where a batch ends.
    pub(super) sees_batches: bool,
    pub(super) after: Vec<String>,
    pub(super) thread: Option<String>,
    pub(super) pin: Option<usize>,
    pub(super) wait: Option<Wait>,
    pub(super) driver: Option<Driver>,
}

impl Node {
    pub(super) fn new(name: String, edits: bool) -> Self {
        Self {
            name,
            edits,
            sees_batches: true,
            after: Vec::new(),
            thread: None,
            pin: None,
            wait: None,
            driver: None,
        }
    }

    fn refuse(&self, problem: impl Display) -> BuildError {
        BuildError::new("stage", format!("{:?}", self.name), problem)
    }
}

/// A checked graph. Stages go by their place in the list that it was made from.
pub(super) struct Graph {
    /// For each stage, those that it comes directly after.
    pub(super) earlier: Vec<Vec<usize>>,
    /// For each stage, those that come directly after it.
    pub(super) later: Vec<Vec<usize>>,
    pub(super) threads: Vec<Thread>,
    /// For each stage, its place in `threads`.
    pub(super) thread_of: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Thread {
    pub(super) name: String,
    /// Each comes after those of its earlier stages that are here.
    pub(super) stages: Vec<usize>,
    pub(super) pin: Option<usize>,
    pub(super) wait: Option<Wait>,
    pub(super) is_driven: bool,
}

impl Graph {
    pub(super) fn new(nodes: &[Node]) -> Result<Self, BuildError> {
        if nodes.is_empty() {
            let problem = "a pipeline needs at least one stage";
            return Err(BuildError::new("stage", "none", problem));
        }
        let earlier = resolve_names(nodes)?;
        let mut later = vec![Vec::new(); nodes.len()];
        for (stage, earlier) in earlier.iter().enumerate() {
            earlier.iter().for_each(|&first| later[first].push(stage));
        }
        let mut graph = Self {
            earlier,
            later,
            threads: Vec::new(),
            thread_of: vec![0; nodes.len()],
        };
        let order = graph.sort(nodes)?;
        graph.check_editors(nodes)?;
        graph.assign_threads(nodes, &order)?;
        Ok(graph)
    }

    /// The stages that come after no other, and then the rest, each after those that it names.
    fn sort(&self, nodes: &[Node]) -> Result<Vec<usize>, BuildError> {
        let mut awaited: Vec<usize> = self.earlier.iter().map(Vec::len).collect();
        let mut order: Vec<usize> = (0..nodes.len()).filter(|&it| awaited[it] == 0).collect();
        let mut next = 0;
        while let Some(&stage) = order.get(next) {
            next += 1;
            for &later in &self.later[stage] {
                awaited[later] -= 1;
                order.extend((awaited[later] == 0).then_some(later));
            }
        }
        let is_left = |stage: &usize| awaited[*stage] > 0;
        let Some(mut stage) = (0..nodes.len()).find(is_left) else {
            return Ok(order);
        };
        // Each stage that is left comes after another that is, so a walk among them closes a cycle.
        let mut walk = Vec::new();
        while !walk.contains(&stage) {
            walk.push(stage);
            let earlier = self.earlier[stage].iter().copied().find(is_left);
            stage = earlier.expect("it awaits one");
        }
        let cycle = walk
            .into_iter()
            .skip_while(|&it| it != stage)
            .chain([stage]);
        let names: Vec<_> = cycle.map(|it| format!("{:?}", nodes[it].name)).collect();
        Err(nodes[stage].refuse(format!("it is in a cycle: {}", names.join(" after "))))
    }

    fn check_editors(&self, nodes: &[Node]) -> Result<(), BuildError> {
        for (editor, node) in nodes.iter().enumerate().filter(|(_, node)| node.edits) {
            let mut is_ordered = vec![false; nodes.len()];
            is_ordered[editor] = true;
            for edges in [&self.earlier, &self.later] {
                let mut reached = vec![editor];
                while let Some(stage) = reached.pop() {
                    let is_new = |&&next: &&usize| !std::mem::replace(&mut is_ordered[next], true);
                    reached.extend(edges[stage].iter().filter(is_new));
                }
            }
            if let Some(other) = is_ordered.iter().position(|is_ordered| !is_ordered) {
                return Err(node.refuse(format!(
                    "it edits events that {:?} may have at the same time; put one `after` the other",
                    nodes[other].name
                )));
            }
        }
        Ok(())
    }

    fn assign_threads(&mut self, nodes: &[Node], order: &[usize]) -> Result<(), BuildError> {
        let mut named = BTreeMap::new();
        for &stage in order {
            let (node, new) = (&nodes[stage], self.threads.len());
            let index = (node.thread.as_ref()).map_or(new, |it| *named.entry(it).or_insert(new));
            if index == new {
                self.threads.push(Thread {
                    name: node.thread.as_ref().unwrap_or(&node.name).clone(),
                    ..Thread::default()
                });
            }
            self.thread_of[stage] = index;
            let thread = &mut self.threads[index];
            thread.stages.push(stage);
            thread.is_driven |= node.driver.is_some();
            agree("pin", &mut thread.pin, node.pin, node)?;
            agree("wait", &mut thread.wait, node.wait, node)?;
        }
        Ok(())
    }
}

/// For each stage, those that it names in `after`.
fn resolve_names(nodes: &[Node]) -> Result<Vec<Vec<usize>>, BuildError> {
    let mut by_name = BTreeMap::new();
    for (stage, node) in nodes.iter().enumerate() {
        if by_name.insert(&node.name, stage).is_some() {
            return Err(node.refuse("two stages have this name"));
        }
    }
    let resolve = |node: &Node| {
        let find = |name| {
            let unknown = || {
                node.refuse(format!(
                    "it is `after` {name:?}, but no stage has that name"
                ))
            };
            by_name.get(name).copied().ok_or_else(unknown)
        };
        node.after.iter().map(find).collect()
    };
    nodes.iter().map(resolve).collect()
}

/// Gives a thread the setting that `node` asks for, unless another of its stages asked otherwise.
fn agree<T: PartialEq + std::fmt::Debug>(
    setting: &str,
    chosen: &mut Option<T>,
    asked: Option<T>,
    node: &Node,
) -> Result<(), BuildError> {
    match (&*chosen, asked) {
        (Some(chosen), Some(asked)) if *chosen != asked => {
            let name = &node.name;
            let problem = format!("stage {name:?} shares its thread with one that has {chosen:?}");
            return Err(BuildError::new(setting, format!("{asked:?}"), problem));
        }
        (_, Some(asked)) => *chosen = Some(asked),
        (_, None) => {}
    }
    Ok(())
}
