//! The gateway's decisions on a request and its response. Nothing here does any I/O.

use std::sync::Arc;

use ampoule_admission::egress::{EgressRule, Origin, Target};
use ampoule_admission::policy::egress::{EgressPolicy, Place};
use ampoule_base::text::{excerpt, shell_word};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use percent_encoding::percent_decode;

use crate::traffic::Denial;

/// The three lists of egress rules that must all allow a request, and the policy's other checks.
#[derive(Default)]
pub(crate) struct Rules {
    /// The rules in the image's signed manifest.
    pub ceiling: Vec<EgressRule>,
    /// The rules that the caller gave.
    pub call: Vec<EgressRule>,
    pub is_from_callers_file: bool,
    /// The GET requests that the policy lets have a body.
    pub get_bodies: Vec<EgressRule>,
    pub policy: Arc<EgressPolicy>,
}

impl Rules {
    /// Checks that every list reaches `origin`. This is for a tunnel, whose methods and paths are
    /// not known yet.
    pub fn check_origin(&self, origin: &Origin) -> Result<(), Denial> {
        self.check_lists(|rule| rule.reaches(origin), |_| origin.authority())
    }

    pub fn check_request(&self, method: &str, target: &Target) -> Result<(), Denial> {
        let authority = target.origin.authority();
        // Where a list knows the host, whoever wrote it cares about methods or paths.
        let suggest = |list: &[EgressRule]| match list
            .iter()
            .any(|rule| rule.reaches(&target.origin))
        {
            true if !target.may_climb() => excerpt(format!("{method} {authority}{}", target.path)),
            _ => authority.clone(),
        };
        self.check_lists(|rule| rule.allows(method, target), suggest)?;
        if self.inspects(Place::Url) && target.may_climb() {
            return Err(Denial::new(
                "pattern",
                "servers differ on what this path means, so no pattern can judge it",
            ));
        }
        // A method is free text too, and many servers read `//` as `/`.
        let segments: Vec<_> =
            target.path.split_inclusive('/').filter(|segment| *segment != "/").collect();
        let merged = Target { path: format!("/{}", segments.concat()), ..target.clone() };
        [target.to_string(), merged.to_string(), method.into()]
            .iter()
            .try_for_each(|text| self.check_encoded(Place::Url, text.as_bytes()))
    }

    /// Checks that a request may have a body. A server that leaves one unread would take it for the
    /// next request, so a method that usually has none needs the policy's word.
    pub fn check_body(&self, method: &str, target: &Target) -> Result<(), Denial> {
        let denial = Denial::new("protocol", "this method takes no body; use POST");
        match method {
            "GET" if self.get_bodies.iter().any(|rule| rule.allows(method, target)) => Ok(()),
            "GET" => Err(denial.with_remedy(format!(
                "add \"{}\" to `get-bodies` in the policy's [egress]",
                target.origin
            ))),
            "HEAD" | "TRACE" => Err(denial),
            _ => Ok(()),
        }
    }

    /// Checks that each list has a rule that `fits`. For a list that has none, `suggest` words the
    /// rule to add.
    fn check_lists(
        &self,
        fits: impl Fn(&EgressRule) -> bool,
        suggest: impl Fn(&[EgressRule]) -> String,
    ) -> Result<(), Denial> {
        let lacking = |list: &[EgressRule]| (!list.iter().any(&fits)).then(|| suggest(list));
        if let Some(rule) = lacking(&self.ceiling) {
            let remedy = format!("add \"{rule}\" to `egress` in the recipe, and build again");
            return Err(Denial::new("image", "it is outside the image's signed ceiling")
                .with_remedy(remedy));
        }
        let flag = lacking(&self.call).map(|rule| match self.is_from_callers_file {
            true => format!("add \"{rule}\" to this caller's `hosts` in the callers file"),
            false => format!("pass `--allow-host {}`", shell_word(rule)),
        });
        match (self.policy.allow.as_deref().and_then(lacking), flag) {
            (Some(rule), flag) => {
                let also = flag.map(|flag| format!(", and {flag}")).unwrap_or_default();
                let remedy = format!("add \"{rule}\" to `allow` in the policy's [egress]{also}");
                Err(Denial::new("policy", "no egress rule of the policy covers it")
                    .with_remedy(remedy))
            }
            (None, Some(flag)) => {
                Err(Denial::new("call", "this call was not given it").with_remedy(flag))
            }
            (None, None) => Ok(()),
        }
    }

    /// Returns whether any deny pattern applies to `place`.
    pub fn inspects(&self, place: Place) -> bool {
        self.policy.deny.iter().any(|rule| rule.places.contains(&place))
    }

    /// Searches each header for the deny patterns, as `name: value` with the name in lower case.
    pub fn check_headers(&self, place: Place, headers: &HeaderMap) -> Result<(), Denial> {
        headers.iter().try_for_each(|(name, value)| {
            self.check_encoded(place, &[name.as_ref(), &b": "[..], value.as_bytes()].concat())
        })
    }

    /// Searches `text` for the deny patterns, both as it is and with the escapes of a URL or a form
    /// undone.
    pub fn check_encoded(&self, place: Place, text: &[u8]) -> Result<(), Denial> {
        if !self.inspects(place) {
            return Ok(());
        }
        let with_spaces: Vec<_> =
            text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        self.check_text(place, text)?;
        [text, &with_spaces]
            .iter()
            .try_for_each(|form| self.check_text(place, &Vec::from_iter(percent_decode(form))))
    }

    /// Searches `text` for the deny patterns. A denial gives only the pattern's number, since its
    /// text may itself be sensitive.
    pub fn check_text(&self, place: Place, text: &[u8]) -> Result<(), Denial> {
        let mut rules = self.policy.deny.iter();
        let Some(index) =
            rules.position(|rule| rule.places.contains(&place) && rule.pattern.is_match(text))
        else {
            return Ok(());
        };
        let number = index + 1;
        let place = match place {
            Place::Url => "the URL",
            Place::RequestHeaders => "a header of the request",
            Place::RequestBody => "the request's body",
            Place::ResponseHeaders => "a header of the response",
            Place::ResponseBody => "the response's body",
        };
        Err(Denial::new("pattern", format!("{place} matches deny pattern {number}"))
            .with_remedy(format!("change [[egress.deny]] number {number} in the policy")))
    }

    /// Checks the content type of a message that has a body against the policy's list.
    pub fn check_content_type(
        &self,
        message_kind: &str,
        headers: &HeaderMap,
    ) -> Result<(), Denial> {
        let Some(allowed) = &self.policy.content_types else { return Ok(()) };
        let mut stated: Vec<_> =
            headers.get_all(CONTENT_TYPE).iter().map(|value| value.as_bytes()).collect();
        // A recipient may assume this type when none is stated.
        stated.extend(stated.is_empty().then_some(&b"application/octet-stream"[..]));
        // Some recipients take the last of a list.
        for value in stated.iter().flat_map(|list| list.split(|&byte| byte == b',')) {
            let essence = value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
            let essence = excerpt(essence.to_ascii_lowercase());
            if !allowed.iter().any(|range| range.contains(&essence)) {
                return Err(Denial::new(
                    "content-types",
                    format!("the {message_kind} is {essence}"),
                )
                .with_remedy(format!(
                    "add \"{essence}\" to `content-types` in the policy's [egress]"
                )));
            }
        }
        Ok(())
    }
}
