//! Remembers what was made from a file's text, so that a file can be read for every request and
//! parsed only when it has changed. No timestamp is trusted to show a change.

use std::sync::{Arc, Mutex};

use ampoule_base::lock;

/// The result of the last parse, and the text that it was made from.
pub struct Memo<T>(Mutex<Option<(String, Arc<T>)>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Memo<T> {
    /// Returns what `parse` makes of `text`, which it is asked for only if `text` is new.
    pub fn get<E>(
        &self,
        text: String,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let mut last = lock(&self.0);
        if let Some((_, value)) = last.as_ref().filter(|(known, _)| *known == text) {
            return Ok(value.clone());
        }
        let value = Arc::new(parse(&text)?);
        *last = Some((text, value.clone()));
        Ok(value)
    }

    /// Returns the last value that was made, whatever the text is now.
    pub fn last(&self) -> Option<Arc<T>> {
        lock(&self.0).as_ref().map(|(_, value)| value.clone())
    }
}
