//! Holds the crate to the layers that `src/lib.rs` lists.
//!
//! The sources are read as tokens and not as a syntax tree, because much of the code is inside macro
//! calls, which a parser leaves unread. Comments do not count, and unit tests do.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const PROVIDERS: [&str; 2] = ["embedded", "ibverbs"];
/// The modules that must work alike on every provider.
const PROTOCOLS: [&str; 2] = ["message", "stream"];

#[test]
fn each_module_uses_only_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |file: &Path| fs::read_to_string(root.join(file)).unwrap();
    let layers = Layers::parse(&read(Path::new("lib.rs")));

    let mut violations = Vec::new();
    for file in rust_files(&root) {
        let file = file.strip_prefix(&root).unwrap();
        if file != Path::new("lib.rs") {
            violations.extend(layers.violations(file, &read(file)));
        }
    }

    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

#[test]
fn every_way_to_break_the_layers_is_seen() {
    let layers = Layers::parse(
        "//! 1. `low`: the bottom.\n//! 2. `message`, `stream`: on `low`.\n//! 3. `high`: the top.",
    );
    for (file, source, expected) in [
        ("message/a.rs", "use crate::{low::A, message::B}; use super::high;", None),
        ("message/a.rs", "// crate::high, embedded\nmod tests { use super::super::*; }", None),
        ("low.rs", "pub(super) fn f() { crate::helper() }", None),
        ("low.rs", "use crate::high::A;", Some("low uses high")),
        ("message/a.rs", "use crate::{low, stream::{A, B}};", Some("message uses stream")),
        ("message/mod.rs", "use super::high::A;", Some("message uses high")),
        ("message/a.rs", "use super::super::high::A;", Some("message uses high")),
        ("low.rs", "mod tests { use super::super::high; }", Some("low uses high")),
        ("low.rs", "natives! { fn f() { $crate::high::g() } }", Some("low uses high")),
        ("low.rs", "use crate::*;", Some("low imports the whole crate")),
        ("low.rs", "use crate as root;", Some("low imports the whole crate")),
        ("stream/a.rs", "use crate::low::{embedded as e};", Some("stream names a provider")),
        ("message/a.rs", "fn f() { open(\"embedded\") }", Some("message names a provider")),
        ("message/a.rs", "const P: u32 = provider::IBVERBS;", Some("message names a provider")),
        ("new/a.rs", "", Some("new is in no layer")),
    ] {
        let found = layers.violations(Path::new(file), source);
        assert_eq!(found.len(), expected.iter().len(), "{source}: {found:?}");
        assert!(expected.is_none_or(|text| found[0].contains(text)), "{source}: {found:?}");
    }
}

/// Each top-level module's layer, counted from the bottom.
struct Layers(HashMap<String, u32>);

impl Layers {
    /// Reads the lines of the form ``//! 3. `one`, `other`: what they are for``.
    fn parse(lib: &str) -> Self {
        let items = lib.lines().filter_map(|line| {
            let (number, rest) = line.strip_prefix("//! ")?.split_once(". ")?;
            Some((number.parse::<u32>().ok()?, rest.split_once(':')?.0))
        });
        let modules = items.flat_map(|(layer, names)| {
            names.split(", ").map(move |name| (name.trim_matches('`').to_owned(), layer))
        });
        Self(modules.collect())
    }

    /// `file` is relative to `src`.
    fn violations(&self, file: &Path, source: &str) -> Vec<String> {
        let path = file.with_extension("");
        let modules: Vec<_> =
            path.iter().filter(|part| *part != "mod").map(|part| part.to_string_lossy()).collect();
        let (module, file) = (&*modules[0], file.display());
        let Some(layer) = self.0.get(module) else {
            return vec![format!("{file}: {module} is in no layer. Add it to the list in lib.rs.")];
        };
        let mut mentions = Mentions::default();
        mentions.scan(source.parse().expect("the source is Rust"), modules.len());

        let at = |token: &TokenTree| format!("{file}:{}", token.span().start().line);
        let mut found = Vec::new();
        for token in &mentions.root_items {
            let name = token.to_string();
            if ["*", "as", "self"].contains(&&*name) {
                found.push(format!("{}: {module} imports the whole crate.", at(token)));
            } else if name != module && self.0.get(&name).is_some_and(|other| other >= layer) {
                found.push(format!("{}: {module} uses {name}, which is not below it.", at(token)));
            }
        }
        if PROTOCOLS.contains(&module) {
            let describe = |token| format!("{}: {module} names a provider, {token}.", at(token));
            found.extend(mentions.providers.iter().map(describe));
        }
        found
    }
}

#[derive(Default)]
struct Mentions {
    /// What comes next in each path that reaches the crate's root.
    root_items: Vec<TokenTree>,
    /// The identifiers and strings that are a provider's name.
    providers: Vec<TokenTree>,
}

impl Mentions {
    /// `depth` is how many modules lie between this code and the crate's root.
    fn scan(&mut self, code: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(code);
        for (index, token) in tokens.iter().enumerate() {
            if let TokenTree::Group(group) = token {
                let is_module = index >= 2 && tokens[index - 2].to_string() == "mod";
                self.scan(group.stream(), depth + usize::from(is_module));
                continue;
            }
            let text = token.to_string();
            if text == "crate" || text == "super" {
                self.follow(&tokens[index..], depth);
            } else if PROVIDERS.contains(&text.to_lowercase().trim_matches('"')) {
                self.providers.push(token.clone());
            }
        }
    }

    /// Follows a path upwards from `depth`, and notes what it names if it reaches the root.
    fn follow(&mut self, path: &[TokenTree], depth: usize) {
        let Some((first, rest)) = path.split_first() else { return };
        match (first, first.to_string().as_str()) {
            (TokenTree::Group(group), _) if group.delimiter() == Delimiter::Brace => {
                let branches = Vec::from_iter(group.stream());
                for branch in branches.split(|token| token.to_string() == ",") {
                    self.follow(branch, depth);
                }
            }
            (_, ":") => self.follow(rest, depth),
            (_, "crate") => self.follow(rest, 0),
            (_, "super") => self.follow(rest, depth.saturating_sub(1)),
            _ if depth == 0 => self.root_items.push(first.clone()),
            _ => {}
        }
    }
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).expect("the folder is readable") {
        let path = entry.expect("the folder is readable").path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files.sort();
    files
}
