//! Changes values in a TOML file, and keeps the comments and spacing around them.

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, Item, Key, RawString, TableLike, Value};

/// Returns the `[[source]]` at `index`, however the file spells that array.
pub fn source_table(document: &mut DocumentMut, index: usize) -> Result<&mut dyn TableLike> {
    let source = document.get_mut("source").and_then(|sources| sources.get_mut(index));
    source.and_then(Item::as_table_like_mut).context("a source changed while it was being updated")
}

/// Gives an existing key a new value.
pub fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    if let Some(old) = table.get_mut(key).and_then(Item::as_value_mut) {
        replace(old, value.into());
    }
}

/// Gives the array at `key` new items in place of its old ones. `None` removes an item, and the
/// comments inside the array then move above it.
pub fn set_items(table: &mut dyn TableLike, key: &str, items: &[Option<String>]) {
    if items.contains(&None) {
        let kept: Array = items.iter().flatten().collect();
        return replace_keys(table, &[key], key, kept.into());
    }
    let Some(array) = table.get_mut(key).and_then(Item::as_array_mut) else { return };
    for (old, new) in array.iter_mut().zip(items.iter().flatten()) {
        replace(old, new.into());
    }
}

/// Removes the keys `old`, and adds `new` below the comments that stood above, inside or beside
/// them.
pub fn replace_keys(table: &mut dyn TableLike, old: &[&str], new: &str, value: Value) {
    let mut comments = String::new();
    for name in old {
        if let Some((key, Item::Value(value))) = table.get_key_value(name) {
            let items = value.as_array().into_iter().flat_map(|array| {
                let around =
                    array.iter().flat_map(|item| [item.decor().prefix(), item.decor().suffix()]);
                around.chain([Some(array.trailing())])
            });
            let gaps = [key.leaf_decor().prefix()]
                .into_iter()
                .chain(items)
                .chain([value.decor().suffix()]);
            let lines =
                gaps.flatten().filter_map(RawString::as_str).flat_map(str::lines).map(str::trim);
            comments
                .extend(lines.filter(|line| line.starts_with('#')).map(|line| format!("{line}\n")));
        }
        table.remove(name);
    }
    let mut key = Key::new(new);
    key.leaf_decor_mut().set_prefix(comments);
    table.entry_format(&key).or_insert(Item::Value(value));
}

fn replace(old: &mut Value, mut new: Value) {
    *new.decor_mut() = old.decor().clone();
    *old = new;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_outlive_the_values_that_they_stand_by() {
        let text = "[[source]]\n# above\nversion = '1'  # beside\n# where\nlocations = [\n  # first\n  'a',\n  'b', # last\n] # after\n";
        let mut document: DocumentMut = text.parse().unwrap();
        let source = source_table(&mut document, 0).unwrap();
        set(source, "version", "2");
        set_items(source, "locations", &[Some("c".into()), Some("d".into())]);
        let moved = text.replace("'1'", "\"2\"").replace("'a'", "\"c\"").replace("'b'", "\"d\"");
        assert_eq!(document.to_string(), moved);

        set_items(source_table(&mut document, 0).unwrap(), "locations", &[Some("c".into()), None]);
        let comments = "# where\n# first\n# last\n# after\n";
        assert!(
            document.to_string().ends_with(&format!("{comments}locations = [\"c\"]\n")),
            "{document}"
        );

        replace_keys(
            source_table(&mut document, 0).unwrap(),
            &["version", "locations"],
            "debian",
            true.into(),
        );
        assert_eq!(
            document.to_string(),
            format!("[[source]]\n# above\n# beside\n{comments}debian = true\n")
        );
    }
}
