//! Checks that a log is as its host wrote it, given only public keys.
//!
//! Lines are first authenticated, and only an authentic record is then placed in its chain. What is
//! remembered therefore grows with the number of real chains, whatever else the log holds.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

use ampoule_admission::PublicKey;
use ampoule_base::Digest;
use ampoule_base::text::excerpt;

use super::link::{LinesAbove, Link, is_signed_by};
use super::reader::{Line, LogLines, LoggedCall};

/// The most bytes of records that wait for one signature to vouch for them all.
const MAX_RUN: usize = 1 << 20;
/// The most faults that are described. The rest are only counted.
const MAX_FAULTS: usize = 100;
const NO_RECORD: &str = "this line is no record";

/// Checks the files of a log, which it is given oldest first.
pub struct LogVerifier {
    keys: BTreeMap<Digest, PublicKey>,
    /// Records that each hold the digest of the one before, so the last one's signature covers all.
    run: Vec<Claimed>,
    run_bytes: usize,
    file: FileProgress,
    /// The records that the log must hold or directly follow, by chain and number.
    expected: BTreeMap<(String, u64), Expected>,
    chains: BTreeMap<String, ChainSummary>,
    last_fault: Option<(&'static str, Option<u64>)>,
    result: Verification,
}

/// What a [`LogVerifier`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The chains of which some record is authentic.
    pub chains: Vec<ChainSummary>,
    /// How many records are authentic.
    pub records: u64,
    /// How many calls have no signature, and are unchanged since a chain began below them.
    pub older_calls: u64,
    /// How many lines are no call, such as a server's other messages on stderr.
    pub other_lines: u64,
    /// The first faults. Of the same fault on consecutive lines, only the first is here.
    pub faults: Vec<LogFault>,
    /// How many faults there are in all.
    pub fault_count: u64,
}

/// The part of one chain that a log holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ChainSummary {
    /// The chain's random name.
    pub id: String,
    /// The number of its first record here. Above 1, it began in a file that was not given.
    pub first: u64,
    /// The number of its last record here.
    pub last: u64,
    /// That last record, which can serve as a checkpoint.
    pub last_line: Vec<u8>,
    last_digest: Digest,
}

/// Something that is wrong with a log.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LogFault {
    /// The name of the file and the number of the line at which it shows, if it has a place.
    pub place: Option<(String, u64)>,
    /// A stable name for programs: `changed`, `unknown-key`, `unsigned`, `missing`, `out-of-order`,
    /// `forked`, `moved` or `cut-off`.
    pub code: &'static str,
    /// What is wrong, in words for a person.
    pub message: String,
}

/// A line that claims to be a record.
struct Claimed {
    number: u64,
    text: Vec<u8>,
    digest: Digest,
    link: Link,
}

struct Expected {
    digest: Digest,
    /// Whether it is from a checkpoint, and not from this host's own memory of the log.
    is_checkpoint: bool,
}

/// How far the current file has been read.
struct FileProgress {
    name: String,
    above: LinesAbove,
    /// Whether the last authentic record was written to a file, and not to a stream.
    is_regular: bool,
    /// Since that record: how many lines were found faulty.
    faulty: u64,
    /// Since that record: the first unsigned call's line, and how many there are.
    unsigned: Option<(u64, u64)>,
    /// Since that record: the first line that is no call.
    other: Option<u64>,
}

impl FileProgress {
    fn new(name: String, above: LinesAbove, is_regular: bool) -> Self {
        Self { name, above, is_regular, faulty: 0, unsigned: None, other: None }
    }
}

impl LogVerifier {
    /// Makes a verifier that accepts the records of any of `keys`.
    pub fn new(keys: impl IntoIterator<Item = PublicKey>) -> Self {
        Self {
            keys: keys.into_iter().map(|key| (key.fingerprint(), key)).collect(),
            run: Vec::new(),
            run_bytes: 0,
            file: FileProgress::new(String::new(), LinesAbove::none(), false),
            expected: BTreeMap::new(),
            chains: BTreeMap::new(),
            last_fault: None,
            result: Verification::default(),
        }
    }

    /// Reads a checkpoint: records that were copied elsewhere, which the log must hold or directly
    /// follow. It fails unless there is one, and all are authentic.
    pub fn add_checkpoint(&mut self, source: impl BufRead) -> io::Result<()> {
        let mut lines = LogLines::new(source);
        let mut is_empty = true;
        while let Some(Line { number, text, .. }) = lines.next_line()? {
            if text.is_empty() {
                continue;
            }
            let link = Link::claimed_by(text).filter(|link| self.is_authentic(text, link));
            let message =
                || format!("line {number} is not a record that one of the keys has signed");
            let link = link.ok_or_else(|| io::Error::other(message()))?;
            let expected = Expected { digest: Digest::of(text), is_checkpoint: true };
            let earlier = self.expected.insert((link.id, link.number), expected);
            if earlier.is_some_and(|earlier| earlier.digest != Digest::of(text)) {
                return Err(io::Error::other(format!(
                    "line {number} differs from another checkpoint's, and the key has signed both"
                )));
            }
            is_empty = false;
        }
        if is_empty { Err(io::Error::other("it holds no record")) } else { Ok(()) }
    }

    pub(super) fn expect_end(&mut self, chain: String, number: u64, digest: Digest) {
        self.expected.entry((chain, number)).or_insert(Expected { digest, is_checkpoint: false });
    }

    /// Checks the log's next file. Faults in it are reported under `name`.
    pub fn add_file(&mut self, name: &str, source: impl BufRead) -> io::Result<()> {
        self.file = FileProgress::new(name.into(), LinesAbove::none(), false);
        let mut lines = LogLines::new(source);
        let records_before = self.result.records;
        while let Some(line) = lines.next_line()? {
            if !line.text.is_empty() {
                self.add_line(line);
            }
        }
        self.check_run();
        self.report_unsigned();
        match self.file.other {
            Some(line) if self.file.is_regular => {
                self.fault(Some(line), "changed", NO_RECORD.into())
            }
            Some(line) if self.result.records == records_before => {
                let message = "this file holds no record; if it is compressed, unpack it first";
                self.fault(Some(line), "unsigned", message.into());
            }
            _ => {}
        }
        Ok(())
    }

    /// Counts it as a fault if one of the chains so far does not begin at its first record.
    pub fn expect_whole_chains(&mut self) {
        let late = self.chains.values().filter(|chain| chain.first > 1);
        let messages: Vec<_> = late
            .map(|chain| {
                format!("chain {} lacks the records before {}", excerpt(&chain.id), chain.first)
            })
            .collect();
        messages.into_iter().for_each(|message| self.fault(None, "missing", message));
    }

    /// Returns what was found, once every file has been added.
    pub fn finish(mut self) -> Verification {
        for ((id, number), expected) in std::mem::take(&mut self.expected) {
            let source =
                if expected.is_checkpoint { "the checkpoint has" } else { "this host wrote" };
            let (code, what) = match self.chains.get(&id) {
                Some(chain) if chain.last < number => {
                    ("cut-off", format!("the log ends at record {}", chain.last))
                }
                Some(_) if !expected.is_checkpoint => continue,
                Some(_) => ("missing", "the log neither holds nor directly follows it".into()),
                None => ("cut-off", "the log has nothing of that chain".into()),
            };
            let message = format!(
                "{source} record {number} of chain {}, and {what}; if the log was rotated, name its other files too",
                excerpt(id)
            );
            self.fault(None, code, message);
        }
        Verification { chains: self.chains.into_values().collect(), ..self.result }
    }

    fn add_line(&mut self, Line { number, text, bytes, .. }: Line<'_>) {
        let digest = Digest::of(text);
        let link = Link::claimed_by(text);
        let follows = |(link, last): (&Link, &Claimed)| {
            link.previous == Some(last.digest) && link.key == last.link.key
        };
        if self.run_bytes > MAX_RUN || !link.as_ref().zip(self.run.last()).is_some_and(follows) {
            self.check_run();
        }
        match link {
            Some(link) => {
                self.run_bytes += text.len();
                self.run.push(Claimed { number, text: text.into(), digest, link });
                return;
            }
            None if bytes > LoggedCall::MAX_LINE.bytes() => {
                self.fault(Some(number), "changed", "this line is longer than any record".into());
                self.file.faulty += 1;
            }
            None if could_hold_a_call(text) => self.file.unsigned.get_or_insert((number, 0)).1 += 1,
            None => {
                self.result.other_lines += 1;
                self.file.other.get_or_insert(number);
            }
        }
        self.file.above = self.file.above.and(digest);
    }

    /// Authenticates the waiting records. Their own signatures are checked only if the last one's
    /// is bad, since that takes a hundred times as long as all else.
    fn check_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        self.run_bytes = 0;
        let are_all_authentic =
            run.last().is_some_and(|last| self.is_authentic(&last.text, &last.link));
        for record in run {
            if are_all_authentic || self.is_authentic(&record.text, &record.link) {
                self.place(record);
                continue;
            }
            let (code, message) = match self.keys.contains_key(&record.link.key) {
                true => {
                    ("changed", "this record was changed or forged: its signature is wrong".into())
                }
                false => (
                    "unknown-key",
                    format!("this record names a key that was not given, {}", record.link.key),
                ),
            };
            self.fault(Some(record.number), code, message);
            self.file.faulty += 1;
            self.file.above = self.file.above.and(record.digest);
        }
    }

    fn is_authentic(&self, text: &[u8], link: &Link) -> bool {
        self.keys.get(&link.key).is_some_and(|key| is_signed_by(text, key))
    }

    /// Checks an authentic record's place in its chain and in its file.
    fn place(&mut self, record: Claimed) {
        let Claimed { number: line, digest, link, .. } = &record;
        let is_in_place = link.above == Some(self.file.above);
        let begins_log = self.result.records == 0 && link.number == 1 && is_in_place;
        match self.file.unsigned {
            Some((_, count)) if begins_log => self.result.older_calls += count,
            _ => self.report_unsigned(),
        }
        self.result.records += 1;

        // Files that were joined into one each start again with no lines above.
        let has_moved = !is_in_place && link.above.is_some_and(|above| above != LinesAbove::none());
        if let Some((code, message)) = self.fault_in_chain(link) {
            self.fault(Some(*line), code, message);
        } else if let Some(other) = self.file.other.filter(|_| link.above.is_some() && !begins_log)
        {
            self.fault(Some(other), "changed", NO_RECORD.into());
        } else if has_moved && self.file.faulty == 0 {
            let message = "lines above this record were dropped, inserted, changed or moved";
            self.fault(Some(*line), "moved", message.into());
        }
        for (number, found) in
            [(link.number.saturating_sub(1), link.previous), (link.number, Some(*digest))]
        {
            let expected = self.expected.remove(&(link.id.clone(), number));
            if expected.is_some_and(|expected| Some(expected.digest) != found) {
                let message = format!(
                    "record {number} is not the one that was seen before; the key has signed both"
                );
                self.fault(Some(*line), "forked", message);
            }
        }

        let above = link.above.unwrap_or(self.file.above).and(*digest);
        self.file =
            FileProgress::new(std::mem::take(&mut self.file.name), above, link.above.is_some());
        let Claimed { text, digest, link, .. } = record;
        let known = self.chains.get(&link.id);
        if known.is_none_or(|chain| chain.last < link.number) {
            let first = known.map_or(link.number, |chain| chain.first);
            let id = link.id.clone();
            let chain =
                ChainSummary { id, first, last: link.number, last_line: text, last_digest: digest };
            self.chains.insert(link.id, chain);
        }
    }

    fn fault_in_chain(&self, link: &Link) -> Option<(&'static str, String)> {
        let chain = self.chains.get(&link.id)?;
        let number = link.number;
        Some(match number.checked_sub(chain.last.saturating_add(1)) {
            None => (
                "out-of-order",
                format!(
                    "record {number} is repeated or out of order: it follows record {}",
                    chain.last
                ),
            ),
            Some(0) if link.previous == Some(chain.last_digest) => return None,
            Some(0) => (
                "forked",
                format!("record {number} follows another record {} than the one above", chain.last),
            ),
            // Lines that have just been reported account for these.
            Some(missing) if missing <= self.file.faulty => return None,
            Some(1) => ("missing", format!("record {} is missing above this line", number - 1)),
            Some(_) => (
                "missing",
                format!("records {} to {} are missing above this line", chain.last + 1, number - 1),
            ),
        })
    }

    fn report_unsigned(&mut self) {
        if let Some((line, count)) = self.file.unsigned.take() {
            let message = format!(
                "{count} line(s) from here on are unsigned: an earlier release wrote them, or somebody else did"
            );
            self.fault(Some(line), "unsigned", message);
            self.file.faulty += count;
        }
    }

    fn fault(&mut self, line: Option<u64>, code: &'static str, message: String) {
        self.result.fault_count += 1;
        // A wrong key, or files in the wrong order, would otherwise be reported at every line.
        let last = self.last_fault.replace((code, line));
        let is_repeated = line.is_some_and(|line| last == Some((code, Some(line - 1))));
        if !is_repeated && self.result.faults.len() < MAX_FAULTS {
            let place = line.map(|line| (self.file.name.clone(), line));
            self.result.faults.push(LogFault { place, code, message });
        }
    }
}

/// Returns whether some reader of JSON might find an object in `text`.
fn could_hold_a_call(text: &[u8]) -> bool {
    let opens_an_object =
        |rest: &[u8]| rest.trim_ascii_start().first().is_none_or(|next| *next == b'"');
    text.starts_with(b"{")
        || memchr::memchr_iter(b'{', text).any(|at| opens_an_object(&text[at + 1..]))
}
