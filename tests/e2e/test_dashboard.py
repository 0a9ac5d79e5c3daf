"""The dashboard, in headless Chromium."""

import shutil

import pytest
from faults import MODEL, budgets
from harness import Server, Worker, forcing, free_port, wait_until, zoo
from selenium import webdriver
from selenium.webdriver.common.by import By

# No character comes twice, so that it can be forced.
MARKUP = "<i Id=x>&"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        pytest.skip("it needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in "headless", "no-sandbox", "no-proxy-server", "disable-background-networking":
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


def texts(browser, selector):
    """Read in one go, since the page replaces its parts every second."""
    script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.innerText)"
    return browser.execute_script(script, selector)


def wait_for(browser, selector, words):
    try:
        wait_until(lambda: words in " ".join(texts(browser, selector)))
    except AssertionError:
        raise AssertionError(texts(browser, "body")) from None


def enter(browser, field, text):
    element = browser.find_element(By.ID, field)
    wait_until(element.is_displayed)
    element.send_keys(text + "\n")


def test_it_shows_the_start_a_chat_and_a_worker_that_fails_and_returns(browser):
    question = "the quick brown fox"
    (lent, own), port = budgets(9, 5), free_port()
    flags = [*MODEL, *own, "--workers", f"127.0.0.1:{port}", "--split", 8, "-n", 12]
    flags += ["--temp", 0]
    with Server(*flags, "--api-key", "sesame", wait=False) as server:
        server.wait_for_log("Waiting for the worker")
        browser.get(server.url)
        wait_for(browser, "#key-problem", "needs an API key")
        enter(browser, "key", "wrong")
        wait_for(browser, "#key-problem", "not valid")
        enter(browser, "key", "sesame")
        wait_for(browser, "#problem", f"Waiting for the worker 127.0.0.1:{port}")

        with Worker(*lent, port=port) as worker:
            wait_for(browser, ".stage", "8 to 11")
            enter(browser, "question", question)
            wait_until(lambda: texts(browser, "#requests tr"))
            server.http.headers["x-api-key"] = "sesame"
            chat = [{"role": "user", "content": question}]
            reply = server.post("/v1/chat/completions", messages=chat)["choices"][0]["message"]
            assert reply["content"]
            wait_until(lambda: texts(browser, "#messages p") == [question, "", reply["content"]])
            worker.kill()
        wait_for(browser, ".stage.lost", worker.address)
        wait_for(browser, "#others", f"{worker.address} is missing")
        assert texts(browser, "#state") == ["not serving"]

        with Worker(*lent, port=port):
            wait_until(lambda: texts(browser, "#state") == ["serving"])
            enter(browser, "question", "again")
            wait_until(lambda: len(texts(browser, "#requests tr")) == 3)
            assert not texts(browser, ".stage.lost, #messages .bad")


def test_markup_from_a_model_or_a_name_stays_text(browser):
    with Server("-m", zoo("llama+quick"), "-c", 512, "-a", "<b id=y>name</b>") as server:
        browser.get(server.url)
        # The chat box has no such settings, so they are added to its request on the way out.
        fields = forcing(MARKUP) | {"repeat_last_n": len(MARKUP) - 1, "prompt": None}
        browser.execute_script(
            """const [send, fields] = [fetch, arguments[0]];
            fetch = (path, options) => send(path, options.body
                ? {...options, body: JSON.stringify({...JSON.parse(options.body), ...fields})}
                : options);""",
            fields,
        )
        enter(browser, "question", "<u id=z>hello</u> and then some more words")
        wait_for(browser, "#messages .assistant", MARKUP)
        assert texts(browser, "#model") == ["<b id=y>name</b>"]
        assert not texts(browser, "#x, #y, #z, #messages p *")
        assert "script-src 'self'" in server.http.get("/").headers["content-security-policy"]


def test_it_fits_a_phone_and_follows_dark_mode(browser, server):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(server.url)
    wait_until(lambda: len(texts(browser, ".stage")) == 3)
    assert browser.execute_script("return document.documentElement.scrollWidth") == 360
    reds = []
    for scheme in "light", "dark":
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colour = browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color")
        reds.append(int(colour.split("(")[1].split(",")[0]))
    assert reds[0] > 200 and reds[1] < 50
