//! Reads a crate's modules, and finds which of them each one uses.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, UseTree, Visibility};

/// The segments of a path. A module's is relative to its crate, whose root has none.
pub type PathSegments = Vec<String>;

/// How many segments and imports a path is followed through. `use anyhow::anyhow` would be followed for ever.
const MAX_HOPS: usize = 24;

/// The names that one module brings into scope, and the paths that its code uses.
#[derive(Default)]
struct ModuleScope {
    imports: BTreeMap<String, PathSegments>,
    /// The modules of which it imports everything.
    globs: Vec<PathSegments>,
    /// Its own types, traits, functions and constants.
    items: BTreeSet<String>,
    paths: Vec<PathSegments>,
}

/// The modules of one crate, without those under `#[cfg(test)]`.
#[derive(Default)]
pub struct CrateModules(BTreeMap<PathSegments, ModuleScope>);

impl CrateModules {
    /// Reads the crate whose `lib.rs` or `main.rs` is `root`.
    pub fn read(root: &Path) -> Result<Self> {
        let mut modules = Self::default();
        modules.add(PathSegments::new(), &parse(root)?, root.parent().unwrap_or(root))?;
        Ok(modules)
    }

    /// Each pair of a module and another whose items it uses. A re-export counts for the module that defines the item.
    pub fn uses(&self) -> BTreeSet<(PathSegments, PathSegments)> {
        let paths = self.0.iter().flat_map(|(name, module)| module.paths.iter().map(move |it| (name, it)));
        let uses = paths
            .filter_map(|(name, path)| Some((name.clone(), self.defining_module(name, path, MAX_HOPS)?)));
        uses.filter(|(user, used)| user != used).collect()
    }

    fn add(&mut self, name: PathSegments, items: &[Item], directory: &Path) -> Result<()> {
        let mut module = ModuleScope::default();
        for item in items {
            match item {
                // A file that `#[path]` borrows from another crate knows nothing of this one.
                Item::Mod(child)
                    if is_for_tests(&child.attrs)
                        || child.attrs.iter().any(|it| it.path().is_ident("path")) => {}
                Item::Mod(child) => {
                    let directory = directory.join(child.ident.to_string());
                    let file = Some(directory.with_extension("rs")).filter(|file| file.exists());
                    let items = match &child.content {
                        Some((_, items)) => items.clone(),
                        None => parse(&file.unwrap_or_else(|| directory.join("mod.rs")))?,
                    };
                    self.add([&name[..], &[child.ident.to_string()]].concat(), &items, &directory)?;
                }
                item => {
                    module.items.extend(name_of(item).map(ToString::to_string));
                    module.visit_item(item);
                }
            }
        }
        self.0.insert(name, module);
        Ok(())
    }

    /// The module that defines what `path` names in the module `from`. `None` if that is no item of this crate.
    fn defining_module(&self, from: &[String], path: &[String], hops: usize) -> Option<PathSegments> {
        let hops = hops.checked_sub(1)?;
        let (first, rest) = path.split_first()?;
        let module = self.0.get(from)?;
        let child = [from, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => self.defining_module(&[], rest, hops),
            "super" => self.defining_module(from.split_last()?.1, rest, hops),
            "self" => self.defining_module(from, rest, hops),
            "*" => Some(from.to_vec()),
            _ if !rest.is_empty() && self.0.contains_key(&child) => self.defining_module(&child, rest, hops),
            _ if module.items.contains(first) => Some(from.to_vec()),
            _ if let Some(import) = module.imports.get(first) => {
                self.defining_module(from, &[import, rest].concat(), hops)
            }
            // The path of a glob is not itself looked for behind the other globs.
            _ if rest.last().is_some_and(|it| it == "*") => None,
            _ => module.globs.iter().find_map(|glob| {
                let source = self.defining_module(from, &[&glob[..], &["*".to_owned()]].concat(), hops)?;
                self.0.get(&source)?.items.contains(first).then_some(source)
            }),
        }
    }
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?.items)
}

fn name_of(item: &Item) -> Option<&Ident> {
    Some(match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    })
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.filter_map(|it| it.meta.require_list().ok()).any(|it| it.tokens.to_string() == "test")
}

impl ModuleScope {
    fn add_use(&mut self, mut path: PathSegments, tree: &UseTree, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree, is_reexport);
            }
            UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.add_use(path.clone(), tree, is_reexport));
            }
            UseTree::Glob(_) => {
                self.globs.push(path.clone());
                ("*".to_owned(), None)
            }
            UseTree::Name(it) => (it.ident.to_string(), None),
            UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
        };
        path.extend(Some(name).filter(|it| it != "self"));
        if !is_reexport {
            self.paths.push(path.clone());
        }
        self.imports.extend(alias.or_else(|| path.last().cloned()).map(|name| (name, path)));
    }

    /// A macro's arguments need not parse as Rust, so words that are joined by `::` are taken for paths.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (PathSegments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => colons += 1,
                TokenTree::Ident(it) if colons == 2 => {
                    path.push(it.to_string());
                    colons = 0;
                }
                other => {
                    self.paths.push(std::mem::take(&mut path));
                    colons = 0;
                    match other {
                        TokenTree::Ident(it) => path.push(it.to_string()),
                        TokenTree::Group(it) => self.add_tokens(it.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for ModuleScope {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_use(PathSegments::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
    }

    /// `pub(super)` is not a use of the parent.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
