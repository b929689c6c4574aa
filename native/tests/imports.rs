//! Each layer uses only those below it, and no two files or folders import each other, directly or
//! through others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// The names from the crate's root down to a module, or to an item in one.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    children: Vec<String>,
    imports: Vec<Name>,
    /// These only pass a name on, so they count as imports of whoever uses it.
    exports: Vec<Name>,
}

impl Visit<'_> for Module {
    /// Modules within a file are tests or generated bindings, and are left out.
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.content.is_none() && item.ident != "tests" {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        let private = matches!(item.vis, Visibility::Inherited);
        (if private { &mut self.imports } else { &mut self.exports }).extend(flatten(&item.tree));
    }

    fn visit_visibility(&mut self, _visibility: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.imports.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

fn flatten(tree: &UseTree) -> Vec<Name> {
    match tree {
        UseTree::Path(path) => {
            let prefixed = |rest| [vec![path.ident.to_string()], rest].concat();
            flatten(&path.tree).into_iter().map(prefixed).collect()
        }
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
        UseTree::Glob(_) => vec![vec![]],
    }
}

struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(source: impl Fn(&Name) -> String) -> Self {
        let mut modules = BTreeMap::new();
        let mut unread = vec![Name::new()];
        while let Some(name) = unread.pop() {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&source(&name)).unwrap());
            unread
                .extend(module.children.iter().map(|child| [&name[..], &[child.into()]].concat()));
            modules.insert(name, module);
        }
        Self(modules)
    }

    /// The module that defines what `path` names, when it is written in the module `from`.
    fn resolve(&self, from: &[String], path: &[String]) -> Name {
        let Some((first, rest)) = path.split_first() else { return from.into() };
        let module = &self.0[from];
        let export =
            module.exports.iter().find(|path| path.len() > 1 && path.last() == Some(first));
        match (first.as_str(), export) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&from[..from.len() - 1], rest),
            _ if module.children.contains(first) => {
                self.resolve(&[from, &path[..1]].concat(), rest)
            }
            (_, Some(export)) => self.resolve(from, export),
            (_, None) => from.into(),
        }
    }

    /// An import counts between the two files or folders that hold its ends and lie side by side.
    fn imports(&self) -> BTreeSet<(String, String)> {
        let between = |from: &Name, to: Name| {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let side = |name: &Name| match name.get(..=shared) {
                Some(child) => child.join("/"),
                None => format!("{}/mod.rs", name.join("/")),
            };
            (*from != to).then(|| (side(from), side(&to)))
        };
        let all = self.0.iter().flat_map(|(from, module)| {
            module.imports.iter().filter_map(move |path| between(from, self.resolve(from, path)))
        });
        all.collect()
    }

    /// The imports that are left when all those that start or end a chain are taken away.
    fn circles(&self) -> BTreeSet<(String, String)> {
        let mut imports = self.imports();
        loop {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
            let count = imports.len();
            imports.retain(|(from, to)| used.contains(from) && users.contains(to));
            if imports.len() == count {
                return imports;
            }
        }
    }
}

/// From the top.
const LAYERS: [&str; 11] = [
    "nif", "direct", "runtime", "handlers", "source", "pjrt", "cuda", "library", "exit", "os",
    "error",
];

fn at(folder: &str) -> Crate {
    Crate::read(|name| {
        let path = Path::new(folder).join(name.join("/"));
        let files = [path.join("lib.rs"), path.join("mod.rs"), path.with_extension("rs")];
        files.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap()
    })
}

#[test]
fn neither_crate_has_a_circle() {
    assert_eq!(at("native").circles(), [].into());
    assert_eq!(at("native/compute").circles(), [].into());
    assert!(
        at("native").imports().contains(&("runtime/scheduling".into(), "runtime/memory".into()))
    );
}

#[test]
fn each_layer_of_the_nif_uses_only_those_below_it() {
    let imports = at("native").imports();
    let depth = |name: &str| LAYERS.iter().position(|layer| *layer == name).unwrap_or(LAYERS.len());
    let upward = imports.iter().filter(|(from, to)| !from.contains('/') && depth(to) < depth(from));
    assert_eq!(upward.collect::<Vec<_>>(), Vec::<&(String, String)>::new());
    assert!(imports.contains(&("handlers".into(), "pjrt".into())));
}

#[test]
fn a_circle_through_a_folder_is_found() {
    let sample = Crate::read(|name| {
        let source = match &*name.join("/") {
            "" => "mod a; mod b; mod c; pub use b::B;",
            "a" => "mod inner;",
            "a/inner" => "use crate::{B, c};",
            "b" => "fn f() { super::a::g() }",
            _ => "",
        };
        source.into()
    });
    assert_eq!(sample.circles(), [("a".into(), "b".into()), ("b".into(), "a".into())].into());
}
