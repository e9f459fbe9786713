//! Changes values in a TOML file, and keeps the comments and spacing around them.

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item, Key, TableLike, Value};

/// The `[[source]]` at `index`, however the file spells that array.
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

/// Gives the array at `key` new items in place of its old ones. `None` removes an item.
pub fn set_items(table: &mut dyn TableLike, key: &str, items: &[Option<String>]) {
    let Some(array) = table.get_mut(key).and_then(Item::as_array_mut) else { return };
    for (old, new) in array.iter_mut().zip(items) {
        if let Some(new) = new {
            replace(old, new.into());
        }
    }
    let mut items = items.iter();
    array.retain(|_| items.next().is_some_and(Option::is_some));
}

/// Removes the key `old`, and adds `new` with the comments that stood above, beside and inside it.
pub fn replace_key(table: &mut dyn TableLike, old: &str, new: &str, mut value: Value) {
    let mut key = Key::new(new);
    if let Some((old_key, Item::Value(old_value))) = table.get_key_value(old) {
        let mut above = raw(old_key.leaf_decor().prefix());
        for array in old_value.as_array().into_iter() {
            let around =
                array.iter().flat_map(|item| [item.decor().prefix(), item.decor().suffix()]);
            let gaps: String = around.chain([Some(array.trailing())]).map(raw).collect();
            let comments = gaps.lines().map(str::trim).filter(|line| line.starts_with('#'));
            above.extend(comments.map(|comment| format!("{comment}\n")));
        }
        key.leaf_decor_mut().set_prefix(above);
        *value.decor_mut() = old_value.decor().clone();
    }
    table.remove(old);
    table.entry_format(&key).or_insert(Item::Value(value));
}

fn raw(text: Option<&toml_edit::RawString>) -> String {
    text.and_then(toml_edit::RawString::as_str).unwrap_or_default().into()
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

        replace_key(source_table(&mut document, 0).unwrap(), "locations", "debian", true.into());
        assert!(
            document.to_string().ends_with("# where\n# first\n# last\ndebian = true # after\n")
        );
    }
}
