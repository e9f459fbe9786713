//! Reads the many ways in which records rate a flaw.

use ampoule_admission::Severity;

/// Returns the severity of a CVSS score.
pub fn of_score(score: f64) -> Severity {
    match score {
        9.0.. => Severity::Critical,
        7.0.. => Severity::High,
        4.0.. => Severity::Medium,
        _ => Severity::Low,
    }
}

/// Returns the severity of a CVSS vector of any version.
pub fn of_vector(vector: &str) -> Result<Severity, String> {
    let parsed = vector.trim().trim_end_matches('/').parse::<cvss::Cvss>();
    parsed
        .map(|vector| of_score(vector.score()))
        .map_err(|error| format!("its CVSS vector: {error}"))
}

/// Returns the severity that a database's own word stands for, such as GitHub's `MODERATE` or
/// Debian's `unimportant`.
pub fn of_word(word: &str) -> Option<Severity> {
    match &*word.trim().to_ascii_lowercase() {
        "unimportant" | "negligible" | "low" => Some(Severity::Low),
        "moderate" | "medium" => Some(Severity::Medium),
        "important" | "high" => Some(Severity::High),
        "critical" => Some(Severity::Critical),
        _ => None,
    }
}
