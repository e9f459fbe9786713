//! The work that the benchmark's calls do, and the answers that they must give.

use serde_json::{Value, json};

pub const FILTER: &str = "[.users[] | select(.active) | .score] | add";
pub const INPUT: &str = r#"{"users": [{"active": true, "score": 40}, {"active": false, "score": 9}, {"active": true, "score": 2}]}"#;
pub const ANSWER: &str = "42\n";

/// A job that differs from the one in the recipe's preparation, as a user's would.
pub const PANDAS: &str = "\
import sys, pandas as pd
sales = pd.read_csv(sys.stdin)
sales['total'] = sales['units'] * sales['price']
print(sales.groupby('region')['total'].sum().sort_values(ascending=False).to_dict())
";
pub const TABLE: &str = "region,units,price\nnorth,3,2.5\nsouth,10,1.0\nnorth,1,4.0\n";
pub const TOTALS: &str = "{'north': 11.5, 'south': 10.0}\n";

/// The name of the probe's image with a gigabyte more in its root.
pub const LARGE_IMAGE: &str = "large-root";
/// The name under which mcp-server-time is sealed.
pub const MCP_IMAGE: &str = "time";
pub const MCP_ANSWER: &str = "T21:00:00+09:00";

pub fn mcp_request() -> Value {
    let arguments =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    json!({ "method": "tools/call", "params": { "name": "convert_time", "arguments": arguments } })
}

/// The large inputs, each of which must come back as it was.
pub struct Jobs {
    pub lines: Vec<u8>,
    pub stream: Vec<u8>,
}

impl Jobs {
    pub fn new() -> Self {
        let mut lines = Vec::new();
        for id in 0u32.. {
            if lines.len() >= 28_000_000 {
                break;
            }
            let address = json!({ "city": format!("City {}", id % 500), "zip": format!("{:05}", id % 99_999) });
            let user = json!({
                "id": id,
                "name": format!("user{id}"),
                "active": id % 3 == 0,
                "score": id % 1000,
                "tags": ["a", "b", format!("t{}", id % 97)],
                "address": address,
            });
            lines.extend(format!("{user}\n").bytes());
        }
        Self { lines, stream: noise(50_000_000) }
    }
}

/// Returns bytes that cannot be compressed.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}
