use ratelimit_actix::Limiter;

#[test]
fn malformed_urls_name_the_fix_and_never_the_password() {
    let cases = [
        ("redis://:hunter2@", "bad host or port"),
        ("redis://:hunter2@host:99999", "bad host or port"),
        ("redis://:hunter2", "bad host or port"),
        ("redis://:hun/ter2@host", "percent-encode"),
        ("redis://user:12?hunter2@host", "percent-encode"),
        ("redis://hunter2@host", "`:password@`"),
        ("redis://:hunter2%ff@host", "not UTF-8"),
        ("redis://:hunter2@host/first", "database number"),
        ("redis://:hunter2@a,b", "redis+cluster://"),
        ("redis://:hunter2@host?cacert=/x", "start it with `rediss`"),
        ("rediss://:hunter2@host?cacrt=/x", "did you mean `cacert`?"),
        ("rediss://:hunter2@host?cacert=/no/such/file", "cannot be read"),
        ("redis+sentinel://:hunter2@a,b", "names no service"),
        ("redis+cluster://:hunter2@a,b/1", "only database 0"),
        ("\"redis://:hunter2@host\"", "without quotes"),
        ("host=db password=hunter2", "no scheme"),
        ("postgres://app:hunter2@host:port/db", "malformed"),
        ("postgres://app:x@hunter2@host/db", "percent-encode"),
        ("postgres://app:x?hunter2@host/db", "percent-encode"),
        ("postgres://app:hunter2@/db", "has no host"),
        ("postgres://app:hunter2@host/db?sslmode=requier", "did you mean `require`?"),
        ("postgres://app:hunter2@host/db?ssl_mode=require", "did you mean `sslmode`?"),
        ("postgres://app:hunter2@host/db?sslrootcert=/dev/null", "no root certificate"),
    ];
    for (url, fix) in cases {
        let builder = Limiter::builder().store_url(url);
        let shown = format!("{builder:?}") + &builder.build().expect_err(url).to_string();
        assert!(shown.contains(fix) && !shown.contains("ter2"), "{url}: {shown}");
    }
}

#[test]
fn building_needs_no_server_and_no_runtime() {
    let urls = [
        "redis://[::1]:1/2",
        "redis://:p@ss@127.0.0.1:1",
        "rediss+cluster://127.0.0.1:1, 127.0.0.1:2",
        "redis+sentinel://127.0.0.1:1/primary/3?sentinel_password=x",
        " POSTGRES://app:p%40ss@127.0.0.1:1/db?SSLMODE=Disable&application_name=shop\r\n",
    ];
    for url in urls {
        Limiter::builder().store_url(url).build().expect(url);
    }
}
