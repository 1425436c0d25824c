//! The simulated directories: the names that are seen, and those that a power cut may leave.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use fastrand::Rng;

pub(super) type FileId = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Node {
    Directory,
    File(FileId),
}

#[derive(Clone)]
struct Edit {
    name: String,
    before: Option<Node>,
    after: Option<Node>,
}

type Tree = BTreeMap<String, Node>;

#[derive(Clone, Default)]
pub(super) struct Names {
    visible: Tree,
    durable: Tree,
    /// Oldest first. The edits of one change, as the two of a rename, survive together or not at all.
    unsynced: Vec<Vec<Edit>>,
}

impl Names {
    pub fn get(&self, name: &str) -> Option<Node> {
        if name.is_empty() { Some(Node::Directory) } else { self.visible.get(name).copied() }
    }

    pub fn file(&self, name: &str) -> io::Result<FileId> {
        match self.get(name).ok_or(ErrorKind::NotFound)? {
            Node::File(id) => Ok(id),
            Node::Directory => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn directory(&self, name: &str) -> io::Result<()> {
        match self.get(name).ok_or(ErrorKind::NotFound)? {
            Node::Directory => Ok(()),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        self.directory(dir)?;
        let entries = self.visible.keys().map(|name| split(name));
        Ok(entries.filter(|(parent, _)| *parent == dir).map(|(_, leaf)| leaf.to_owned()).collect())
    }

    /// The files that have a name now.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        file_ids(self.visible.values().copied())
    }

    /// The files that have a name now, or could have one after a power cut.
    pub fn reachable(&self) -> impl Iterator<Item = FileId> {
        let unsynced = self.unsynced.iter().flatten().filter_map(|edit| edit.after);
        file_ids(self.durable.values().copied().chain(unsynced))
    }

    /// Sets or removes some names, as one change.
    pub fn change(&mut self, entries: &[(&str, Option<Node>)]) -> io::Result<()> {
        let mut edits = Vec::new();
        for &(name, after) in entries {
            self.directory(split(name).0)?;
            match self.get(name) {
                Some(Node::Directory) => return Err(ErrorKind::IsADirectory.into()),
                before => edits.push(Edit { name: name.to_owned(), before, after }),
            }
        }
        apply(&mut self.visible, &edits);
        self.unsynced.push(edits);
        Ok(())
    }

    pub fn sync(&mut self, dir: &str) -> io::Result<()> {
        self.directory(dir)?;
        // A rename between directories brings with it the earlier changes in the other one.
        let mut dirs = vec![dir.to_owned()];
        let mut synced = Vec::new();
        for index in (0..self.unsynced.len()).rev() {
            let parents = || self.unsynced[index].iter().map(|edit| split(&edit.name).0.to_owned());
            if parents().any(|parent| dirs.contains(&parent)) {
                dirs.extend(parents().filter(|parent| parent != dir));
                synced.push(self.unsynced.remove(index));
            }
        }
        synced.iter().rev().for_each(|edits| apply(&mut self.durable, edits));
        Ok(())
    }

    pub fn sync_all(&mut self) {
        self.unsynced.drain(..).for_each(|edits| apply(&mut self.durable, &edits));
    }

    /// Keeps or drops each unsynced change. One that builds on a dropped change goes with it.
    pub fn cut_power(&mut self, rng: &mut Rng) {
        for edits in self.unsynced.drain(..) {
            if rng.bool() && edits.iter().all(|edit| self.durable.get(&edit.name) == edit.before.as_ref()) {
                apply(&mut self.durable, &edits);
            }
        }
        // A directory sorts before its entries, so one pass drops all that lost their directory.
        self.visible.clear();
        for (name, &node) in &self.durable {
            if self.directory(split(name).0).is_ok() {
                self.visible.insert(name.clone(), node);
            }
        }
        self.durable = self.visible.clone();
    }
}

/// The directory and the last part of a name.
fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

fn file_ids(nodes: impl Iterator<Item = Node>) -> impl Iterator<Item = FileId> {
    nodes.filter_map(|node| if let Node::File(id) = node { Some(id) } else { None })
}

fn apply(tree: &mut Tree, edits: &[Edit]) {
    for edit in edits {
        match edit.after {
            Some(node) => tree.insert(edit.name.clone(), node),
            None => tree.remove(&edit.name),
        };
    }
}
