//! No file of a crate imports itself by way of others, and no folder does. Cargo sees to the same among crates.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// From a crate's root.
type Name = Vec<String>;
/// What each module imports.
type Graph = BTreeMap<Name, BTreeSet<Name>>;

/// The paths in one file, as they are written.
#[derive(Default)]
struct Paths {
    /// Re-exports are not among them.
    used: Vec<Name>,
    /// What each `use` calls its path.
    named: BTreeMap<String, Name>,
}

impl Paths {
    fn add(&mut self, mut path: Name, tree: &UseTree, is_exported: bool) {
        let (last, name) = match tree {
            UseTree::Path(it) => return self.add([path, vec![it.ident.to_string()]].concat(), &it.tree, is_exported),
            UseTree::Group(it) => return it.items.iter().for_each(|tree| self.add(path.clone(), tree, is_exported)),
            UseTree::Name(it) => (it.ident.to_string(), it.ident.to_string()),
            UseTree::Rename(it) => (it.ident.to_string(), it.rename.to_string()),
            UseTree::Glob(_) => ("*".into(), "*".into()),
        };
        path.push(last);
        self.used.extend((!is_exported).then(|| path.clone()));
        self.named.insert(name, path);
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let name = Name::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        self.used.extend((name.len() > 1).then_some(name));
        syn::visit::visit_path(self, path);
    }

    /// One that is written within a file holds its tests.
    fn visit_item_mod(&mut self, _: &ItemMod) {}
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Paths>);

impl Crate {
    fn add(&mut self, module: Name, text: &str) {
        self.0.entry(module).or_default().visit_file(&syn::parse_file(text).unwrap());
    }

    fn read(&mut self, folder: &Path, module: &[String]) {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let below = [module, &[stem.into()]].concat();
            if path.is_dir() {
                self.read(&path, &below);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let name = if ["mod", "lib", "main"].contains(&stem) { module.into() } else { below };
                self.add(name, &std::fs::read_to_string(path).unwrap());
            }
        }
    }

    /// The module that defines what `path` names in `module`. `None` if another crate does.
    fn home_of(&self, module: &[String], path: &[String]) -> Option<Name> {
        let mut at = module.to_vec();
        for (place, step) in path.iter().enumerate() {
            let below = [&at[..], std::slice::from_ref(step)].concat();
            match (step.as_str(), self.0.get(&at)?.named.get(step)) {
                ("crate", _) => at.clear(),
                ("super", _) => _ = at.pop(),
                ("self", _) => {}
                _ if self.0.contains_key(&below) => at = below,
                (_, Some(named)) if place > 0 => return self.home_of(&at, &[named, &path[place + 1..]].concat()),
                _ => return (place > 0).then_some(at),
            }
        }
        Some(at)
    }

    fn modules_in_circles(&self) -> Vec<String> {
        let (mut files, mut folders) = (Graph::new(), Graph::new());
        for (module, paths) in &self.0 {
            for home in paths.used.iter().filter_map(|path| self.home_of(module, path)).filter(|home| home != module) {
                // Where their names part are two siblings, and one imports the other.
                let depth = module.iter().zip(&home).take_while(|(one, other)| one == other).count() + 1;
                let [from, to] = [module, &home].map(|name| name[..depth.min(name.len())].to_vec());
                let are_siblings = from.len() == to.len();
                files.entry(module.clone()).or_default().insert(home);
                folders.entry(from).or_default().extend(are_siblings.then_some(to));
            }
        }
        let found = BTreeSet::from_iter([files, folders].iter().flat_map(in_circles));
        Vec::from_iter(found)
    }
}

fn in_circles(graph: &Graph) -> Vec<String> {
    let reaches_itself = |module: &&Name| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![*module]);
        while let Some(other) = next.pop() {
            next.extend(graph.get(other).into_iter().flatten().filter(|it| seen.insert(*it)));
        }
        seen.contains(module)
    };
    Vec::from_iter(graph.keys().filter(reaches_itself).map(|module| module.join("::")))
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let mut found = BTreeMap::new();
    for folder in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).unwrap().map(Result::unwrap) {
        let mut modules = Crate::default();
        modules.read(&folder.path().join("src"), &[]);
        found.extend(Some((folder.file_name(), modules.modules_in_circles())).filter(|it| !it.1.is_empty()));
    }
    assert!(found.is_empty(), "move what these share to a module that imports none of them: {found:#?}");
}

#[test]
fn a_circle_is_found_through_a_re_export_and_a_path() {
    let mut modules = Crate::default();
    modules.add(vec![], "pub use a::A;");
    modules.add(vec!["a".into()], "fn f() { super::b::g() }");
    modules.add(vec!["c".into()], "use crate::{A, b::g};");
    modules.add(vec!["b".into()], "use std::io;");
    assert_eq!(modules.modules_in_circles(), [""; 0]);
    modules.add(vec!["b".into()], "use crate::A;");
    assert_eq!(modules.modules_in_circles(), ["a", "b"]);
}

#[test]
fn a_circle_of_folders_is_found_although_their_files_have_none() {
    let mut modules = Crate::default();
    for (name, text) in
        [("", ""), ("a", ""), ("a/high", "use crate::b::B;"), ("a/low", ""), ("b", "use crate::a::low::A;")]
    {
        modules.add(name.split_terminator('/').map(Into::into).collect(), text);
    }
    assert_eq!(modules.modules_in_circles(), ["a", "b"]);
}
