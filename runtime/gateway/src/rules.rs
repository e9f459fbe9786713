//! The gateway's decisions on a request and its response. Nothing here does any I/O.

use std::sync::Arc;

use ampoule_admission::egress::{EgressRule, Origin, Target};
use ampoule_admission::policy::egress::{EgressPolicy, Place};
use ampoule_base::text::{excerpt, shell_word};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use percent_encoding::percent_decode;

use crate::traffic::Denial;

pub(crate) struct Rules {
    pub ceiling: Vec<EgressRule>,
    pub call: Vec<EgressRule>,
    pub policy: Arc<EgressPolicy>,
}

impl Rules {
    /// For a tunnel, whose methods and paths are not known yet.
    pub fn check_origin(&self, origin: &Origin) -> Result<(), Denial> {
        self.check_lists(|rule| rule.reaches(origin), |_| origin.authority())
    }

    pub fn check_request(&self, method: &str, target: &Target) -> Result<(), Denial> {
        let authority = target.origin.authority();
        // Where a list knows the host, whoever wrote it cares about methods or paths.
        let suggest = |list: &[EgressRule]| match list.iter().any(|it| it.reaches(&target.origin)) {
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
        let segments: Vec<_> = target.path.split_inclusive('/').filter(|it| *it != "/").collect();
        let merged = Target { path: format!("/{}", segments.concat()), ..target.clone() };
        [target.to_string(), merged.to_string(), method.into()]
            .iter()
            .try_for_each(|text| self.check_encoded(Place::Url, text.as_bytes()))
    }

    fn check_lists(
        &self,
        fits: impl Fn(&EgressRule) -> bool,
        suggest: impl Fn(&[EgressRule]) -> String,
    ) -> Result<(), Denial> {
        let lacking = |list: &[EgressRule]| (!list.iter().any(&fits)).then(|| suggest(list));
        if let Some(rule) = lacking(&self.ceiling) {
            let remedy = format!("add \"{rule}\" to `egress` in the recipe, and build again");
            return Err(
                Denial::new("image", "it is outside the image's signed ceiling").unless(remedy)
            );
        }
        let flag =
            lacking(&self.call).map(|rule| format!("pass `--allow-host {}`", shell_word(rule)));
        match (self.policy.allow.as_deref().and_then(lacking), flag) {
            (Some(rule), flag) => {
                let also = flag.map(|flag| format!(", and {flag}")).unwrap_or_default();
                let remedy = format!("add \"{rule}\" to `allow` in the policy's [egress]{also}");
                Err(Denial::new("policy", "no egress rule of the policy covers it").unless(remedy))
            }
            (None, Some(flag)) => {
                Err(Denial::new("call", "this call was not given it").unless(flag))
            }
            (None, None) => Ok(()),
        }
    }

    pub fn inspects(&self, place: Place) -> bool {
        self.policy.deny.iter().any(|rule| rule.places.contains(&place))
    }

    /// Each header is searched as `name: value`, with the name in lower case.
    pub fn check_headers(&self, place: Place, headers: &HeaderMap) -> Result<(), Denial> {
        headers.iter().try_for_each(|(name, value)| {
            self.check_encoded(place, &[name.as_ref(), &b": "[..], value.as_bytes()].concat())
        })
    }

    /// As it is, and with the escapes of a URL or a form undone.
    pub fn check_encoded(&self, place: Place, text: &[u8]) -> Result<(), Denial> {
        if !self.inspects(place) {
            return Ok(());
        }
        let with_spaces: Vec<_> =
            text.iter().map(|&it| if it == b'+' { b' ' } else { it }).collect();
        self.check_text(place, text)?;
        [text, &with_spaces]
            .iter()
            .try_for_each(|it| self.check_text(place, &Vec::from_iter(percent_decode(it))))
    }

    /// The denial gives the pattern's number: its text may itself be sensitive.
    pub fn check_text(&self, place: Place, text: &[u8]) -> Result<(), Denial> {
        let mut rules = self.policy.deny.iter();
        let Some(index) =
            rules.position(|it| it.places.contains(&place) && it.pattern.is_match(text))
        else {
            return Ok(());
        };
        let (number, place) = (
            index + 1,
            match place {
                Place::Url => "the URL",
                Place::RequestHeaders => "a header of the request",
                Place::RequestBody => "the request's body",
                Place::ResponseHeaders => "a header of the response",
                Place::ResponseBody => "the response's body",
            },
        );
        Err(Denial::new("pattern", format!("{place} matches deny pattern {number}"))
            .unless(format!("change [[egress.deny]] number {number} in the policy")))
    }

    /// For a message that has a body.
    pub fn check_content_type(&self, whose: &str, headers: &HeaderMap) -> Result<(), Denial> {
        let Some(allowed) = &self.policy.content_types else { return Ok(()) };
        let mut stated: Vec<_> =
            headers.get_all(CONTENT_TYPE).iter().map(|it| it.as_bytes()).collect();
        // What a recipient may assume when nothing is stated.
        stated.extend(stated.is_empty().then_some(&b"application/octet-stream"[..]));
        // Some recipients take the last of a list.
        for value in stated.iter().flat_map(|it| it.split(|&byte| byte == b',')) {
            let essence = value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
            let essence = excerpt(essence.to_ascii_lowercase());
            if !allowed.iter().any(|range| range.contains(&essence)) {
                return Err(Denial::new("content-types", format!("the {whose} is {essence}"))
                    .unless(format!(
                        "add \"{essence}\" to `content-types` in the policy's [egress]"
                    )));
            }
        }
        Ok(())
    }
}
