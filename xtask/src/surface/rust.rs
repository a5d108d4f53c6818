//! The public items of the `ironstone` crate, read from its documentation.
//!
//! Rustdoc's JSON needs a nightly compiler, and leaves out what is re-exported from other crates.

use std::fs;

use anyhow::{Context, Result, ensure};
use ironstone_xtask::process::{cargo, run, target_dir};

use super::Lines;

/// `PATH: SIGNATURE`. The whole workspace's documentation is built, and a warning is an error.
pub fn items() -> Result<Lines> {
    let document = || {
        run(cargo("doc")
            .args(["--workspace", "--no-deps"])
            .env("RUSTDOCFLAGS", "-D warnings"))
    };
    let folder = target_dir().join("doc/ironstone");
    // Rustdoc links only to the crates that it has finished, and links are what show a leak.
    document()?;
    fs::remove_dir_all(&folder)?;
    document()?;
    let index = fs::read_to_string(folder.join("all.html"))?;
    let mut lines = Lines::new();
    for link in index.split("<li><a href=\"").skip(1) {
        let (file, rest) = link
            .split_once("\">")
            .context("rustdoc's index has changed")?;
        if !file.starts_with('#') {
            let (path, page) = (before(rest, "<"), fs::read_to_string(folder.join(file))?);
            let page = before(&page, "id=\"blanket-implementations\"");
            let page = before(page, "id=\"implementors\"");
            let leak = page
                .split("href=\"")
                .find(|link| link.trim_start_matches("../").starts_with("ironstone_"));
            let leak = leak.map(|link| before(link, "\""));
            ensure!(
                leak.is_none(),
                "{path} shows {leak:?}, which `ironstone` does not export"
            );
            let promises = signatures(page).chain(closed_set(page));
            lines.extend(promises.map(|promise| format!("{path}: {promise}")));
        }
    }
    Ok(lines)
}

/// An item's declaration, and those of its fields, variants, methods and traits.
fn signatures(page: &str) -> impl Iterator<Item = String> {
    let declaration = page.split("item-decl\"><code>").nth(1).map(|rest| {
        // Members have lines of their own, so that more can be added.
        let text = plain(before(rest, "</code>"));
        before(&text, " {").replace("(/* private fields */);", "")
    });
    let members = page.split(" id=\"").filter_map(|element| {
        let (id, rest) = element.split_once('"')?;
        let kinds = [
            "structfield.",
            "variant.",
            "method.",
            "tymethod.",
            "associated",
            "impl-",
        ];
        let is_member = kinds.iter().any(|kind| id.starts_with(kind));
        // The methods of an implementation follow from its trait, and these traits from Rust's version.
        let incidental = ["impl-Freeze", "impl-Structural", "Unpin", "UnwindSafe"];
        if !is_member
            || before(rest, ">").contains("trait-impl")
            || incidental.iter().any(|name| id.contains(name))
        {
            return None;
        }
        let (open, close) = match id.contains("field.") {
            true => ("<code>", "</code>"),
            false => ("class=\"code-header\">", "</h"),
        };
        let text = plain(before(rest.split_once(open)?.1, close));
        // Being required is part of a trait method's signature, and lacking a trait is no promise.
        let required = if id.starts_with("tymethod.") { ";" } else { "" };
        let is_heading = id.starts_with("impl-") && !id.contains("-for-");
        (!text.contains(" !") && !is_heading).then(|| text + required)
    });
    declaration.into_iter().chain(members)
}

/// The members to which none can be added, as programs match, build or implement them all.
fn closed_set(page: &str) -> Option<String> {
    let declaration = before(page.split("item-decl\"><code>").nth(1)?, "</code>");
    let is_open = ["non_exhaustive", "private fields"]
        .iter()
        .any(|sign| declaration.contains(sign));
    let ids = page.split(" id=\"").map(|element| before(element, "\""));
    let member = |id| {
        let kinds = ["structfield.", "variant.", "tymethod."];
        kinds.iter().find_map(|kind| str::strip_prefix(id, kind))
    };
    let members = Vec::from_iter(Lines::from_iter(ids.filter_map(member).map(str::to_owned)));
    (!is_open && !members.is_empty()).then(|| format!("only {}", members.join(", ")))
}

fn before<'a>(text: &'a str, end: &str) -> &'a str {
    text.split(end).next().unwrap_or(text)
}

/// The text of some HTML, on one line.
fn plain(html: &str) -> String {
    let html = html.replace("<div", " <div").replace("</div>", " ");
    let text: String = html
        .split('<')
        .map(|part| part.rsplit('>').next().unwrap_or(part))
        .collect();
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&#39;", "'"),
        ("&quot;", "\""),
        ("&amp;", "&"),
    ];
    let layout = [("( ", "("), (", )", ")"), (" ⓘ", "")];
    entities
        .iter()
        .chain(&layout)
        .fold(line, |line, (from, to)| line.replace(from, to))
}
