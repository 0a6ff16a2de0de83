//! Parses a crate's modules, and resolves each path that they use to the module that defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// The segments of a Rust path. A module's path is relative to the crate root, so the root's is empty.
pub(super) type Segments = Vec<String>;

/// A use, by the module `from`, of a name that the module `to` defines.
pub(super) struct Import<'a> {
    pub(super) from: &'a [String],
    pub(super) to: Segments,
    /// The source file of `from`.
    pub(super) file: &'a Path,
    /// The path as written in `file`.
    pub(super) path: &'a [String],
}

/// Every module of a crate, except those under `#[cfg(test)]`.
#[derive(Default)]
pub(super) struct ModuleTree {
    modules: BTreeMap<Segments, Module>,
    /// The module that defines each `#[macro_export]` macro, which is named through the crate root.
    exported_macros: BTreeMap<String, Segments>,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The names of the items that the module defines.
    item_names: BTreeSet<String>,
    /// The path behind each name that a `use` binds, re-exports included.
    bindings: BTreeMap<String, Segments>,
    /// The prefix of each `use prefix::*`.
    glob_prefixes: Vec<Segments>,
    /// The paths in private `use` items and in code.
    used_paths: BTreeSet<Segments>,
}

enum Definition {
    Module(Segments),
    ItemIn(Segments),
    OtherCrate,
}

/// The (module, name) lookups in progress. `use anyhow::anyhow` and mutual glob imports refer to themselves.
type LookupStack = Vec<(Segments, String)>;

impl ModuleTree {
    /// Parses the crate whose `lib.rs` or `main.rs` is `root_file`.
    pub(super) fn parse(root_file: &Path) -> Result<Self> {
        let mut tree = Self::default();
        tree.add_module(&[], root_file, &root_file.with_file_name(""), &parse_file(root_file)?)?;
        Ok(tree)
    }

    /// Adds the module at `path` and its descendants, whose files are in `child_directory`.
    fn add_module(&mut self, path: &[String], file: &Path, child_directory: &Path, items: &[Item]) -> Result<()> {
        let mut module = Module { file: file.into(), ..Module::default() };
        for item in items {
            module.item_names.extend(get_item_name(item));
            match item {
                Item::Macro(definition) if definition.attrs.iter().any(|attr| attr.path().is_ident("macro_export")) => {
                    self.exported_macros.extend(get_item_name(item).map(|name| (name, path.to_vec())));
                }
                Item::Mod(child) if !is_test_only(&child.attrs) => {
                    let name = child.ident.to_string();
                    let directory = child_directory.join(&name);
                    let child_path = [path, &[name]].concat();
                    if let Some((_, items)) = &child.content {
                        self.add_module(&child_path, file, &directory, items)?;
                    } else {
                        let flat_file = directory.with_extension("rs");
                        let child_file = if flat_file.is_file() { flat_file } else { directory.join("mod.rs") };
                        self.add_module(&child_path, &child_file, &directory, &parse_file(&child_file)?)?;
                    }
                }
                Item::Mod(_) => {}
                _ => module.visit_item(item),
            }
        }
        self.modules.insert(path.to_vec(), module);
        Ok(())
    }

    /// Returns every import between two different modules.
    pub(super) fn list_imports(&self) -> Vec<Import<'_>> {
        let mut imports = Vec::new();
        for (from, module) in &self.modules {
            for path in &module.used_paths {
                // A path that ends at a module is only a prefix, or a local variable with a module's name.
                if let Definition::ItemIn(to) = self.resolve_path(from, path, &mut Vec::new())
                    && to != *from
                {
                    imports.push(Import { from, to, file: &module.file, path });
                }
            }
        }
        imports
    }

    /// Resolves `path`, as written in the module `scope`, through any re-exports.
    fn resolve_path(&self, scope: &[String], path: &[String], stack: &mut LookupStack) -> Definition {
        let mut current = scope.to_vec();
        for (index, segment) in path.iter().enumerate() {
            match segment.as_str() {
                "crate" => current.clear(),
                "super" => drop(current.pop()),
                "self" => {}
                name => match self.resolve_name(&current, name, stack) {
                    Some(Definition::Module(module)) => current = module,
                    Some(definition) => return definition,
                    None if index == 0 => return Definition::OtherCrate,
                    // A macro invocation defines the item.
                    None => return Definition::ItemIn(current),
                },
            }
        }
        Definition::Module(current)
    }

    fn resolve_name(&self, scope: &[String], name: &str, stack: &mut LookupStack) -> Option<Definition> {
        let module = &self.modules[scope];
        let child = [scope, &[name.to_owned()]].concat();
        if self.modules.contains_key(&child) {
            return Some(Definition::Module(child));
        }
        if module.item_names.contains(name) {
            return Some(Definition::ItemIn(scope.to_vec()));
        }
        if let ([], Some(definer)) = (scope, self.exported_macros.get(name)) {
            return Some(Definition::ItemIn(definer.clone()));
        }
        let lookup = (scope.to_vec(), name.to_owned());
        if stack.contains(&lookup) {
            return None;
        }
        stack.push(lookup);
        let definition = match module.bindings.get(name) {
            Some(path) => Some(self.resolve_path(scope, path, stack)),
            None => module.glob_prefixes.iter().find_map(|prefix| match self.resolve_path(scope, prefix, stack) {
                Definition::Module(source) => self.resolve_name(&source, name, stack),
                _ => None,
            }),
        };
        stack.pop();
        definition
    }
}

impl Module {
    fn add_use_tree(&mut self, prefix: &[String], tree: &UseTree, is_reexport: bool) {
        let append = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => return self.add_use_tree(&append(&path.ident), &path.tree, is_reexport),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use_tree(prefix, tree, is_reexport));
            }
            UseTree::Glob(_) => return self.glob_prefixes.push(prefix.to_vec()),
            UseTree::Name(leaf) if leaf.ident == "self" => {
                (prefix.last().cloned().unwrap_or_default(), prefix.to_vec())
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), append(&leaf.ident)),
            UseTree::Rename(leaf) => (leaf.rename.to_string(), append(&leaf.ident)),
        };
        if !is_reexport {
            self.used_paths.insert(path.clone());
        }
        self.bindings.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() && !is_test_only(&item.attrs) {
            self.add_use_tree(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.used_paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_attribute(&mut self, _: &Attribute) {}
}

fn parse_file(file: &Path) -> Result<Vec<Item>> {
    let source = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(syn::parse_file(&source).with_context(|| format!("cannot parse {}", file.display()))?.items)
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|option| option == "test")
    })
}

fn get_item_name(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(ident.to_string())
}
