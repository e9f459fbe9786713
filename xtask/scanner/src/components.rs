//! The components that are being scanned, and what the records have said of each so far.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use ampoule_admission::component::{Inventory, Package};
use ampoule_admission::{AdvisoryId, ComponentRange};

use crate::claim::Claim;

/// How a version compares with a bound, or why the two cannot be compared.
pub type Comparison = Result<Ordering, &'static str>;

/// The components of one image.
pub struct Components<'a> {
    all: Vec<Component<'a>>,
    /// The components that each name, purl or CPE means. Feeds repeat a few names many times.
    by_selector: HashMap<String, Rc<[usize]>>,
}

/// One component, and what the records have said of it.
pub struct Component<'a> {
    pub package: &'a Package,
    pub is_kernel: bool,
    /// The names of the feeds that cover it.
    pub feeds: BTreeSet<String>,
    pub claims: Vec<Claim>,
    /// The CVEs that Debian patched in this very release, each with the version that did it.
    pub patched_by_debian: BTreeMap<AdvisoryId, String>,
    /// The files that each of the kernel's records names, whichever versions it applies to.
    pub files_by_cve: BTreeMap<AdvisoryId, Vec<Vec<String>>>,
    /// Earlier results, by name and bound. The kernel's records repeat a few thousand bounds.
    comparisons: RefCell<HashMap<(String, String), Comparison>>,
}

impl<'a> Components<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let code = inventory.packages().iter().filter(|package| package.is_code());
        Self { all: code.map(Component::new).collect(), by_selector: HashMap::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Component<'a>> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Component<'a>> {
        self.all.iter_mut()
    }

    /// Pairs each component that any of `entries` names with those entries. `selectors` gives the
    /// names, purls or CPEs in an entry, which mean what they would in a revocation.
    pub fn named_by<'e, E>(
        &mut self,
        entries: &'e [E],
        selectors: impl Fn(&E) -> Vec<String>,
    ) -> impl Iterator<Item = (&mut Component<'a>, Vec<&'e E>)> {
        let mut named = BTreeMap::<usize, Vec<_>>::new();
        for entry in entries {
            let mut indices = BTreeSet::new();
            for selector in selectors(entry) {
                indices.extend(self.indices_of(selector).iter());
            }
            for index in indices {
                named.entry(index).or_default().push(entry);
            }
        }
        let all = self.all.iter_mut().enumerate();
        all.filter_map(move |(index, component)| Some((component, named.remove(&index)?)))
    }

    fn indices_of(&mut self, selector: String) -> Rc<[usize]> {
        let find = |selector: &String| {
            let range = selector.parse::<ComponentRange>().ok();
            let is_wanted = |index: &usize| {
                range.as_ref().is_some_and(|range| range.names(self.all[*index].package))
            };
            (0..self.all.len()).filter(is_wanted).collect()
        };
        self.by_selector.entry(selector).or_insert_with_key(find).clone()
    }
}

impl<'a> Component<'a> {
    fn new(package: &'a Package) -> Self {
        Self {
            package,
            is_kernel: package.name() == "linux" && package.registry().is_none(),
            feeds: BTreeSet::new(),
            claims: Vec::new(),
            patched_by_debian: BTreeMap::new(),
            files_by_cve: BTreeMap::new(),
            comparisons: RefCell::default(),
        }
    }

    /// Compares its version with `bound`, from a record that calls it `name`.
    pub fn compare(&self, name: &str, bound: &str) -> Comparison {
        let mut known = self.comparisons.borrow_mut();
        let entry = known.entry((name.into(), bound.into()));
        *entry.or_insert_with(|| self.package.compare(name, bound))
    }

    /// Returns the earliest of `bounds` that comes after its version.
    pub fn next_after<'b>(
        &self,
        name: &str,
        bounds: impl Iterator<Item = &'b str>,
    ) -> Option<&'b str> {
        let later = bounds.filter(|bound| self.compare(name, bound) == Ok(Ordering::Less));
        later.min_by(|left, right| {
            self.package.compare_bounds(left, right).unwrap_or(Ordering::Equal)
        })
    }
}
