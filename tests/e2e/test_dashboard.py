"""The dashboard and the chat page, in headless Chromium."""

import os
import shutil

import pytest
import scripted_model
from chats import template_file
from faults import MODEL, budgets
from harness import Server, Worker, free_port, wait_until, zoo
from joining import Cluster
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from test_images import noise

SCREENS = {
    "desk": {"width": 1200, "height": 760, "deviceScaleFactor": 1, "mobile": False},
    "phone": {"width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": True},
}
CODE = "def long(words):\n    for word in words:\n"
CODE += "\tyield  word < 'a long line, which is wider than any phone'\n"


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


def click(browser, selector, label):
    script = """const found = [...document.querySelectorAll(arguments[0] + " button")].findLast(
        (one) => one.innerText.includes(arguments[1])
            && one.checkVisibility({visibilityProperty: true}));
    found?.click();
    return Boolean(found);"""
    wait_until(lambda: browser.execute_script(script, selector, label))


def choose(browser, model):
    wait_for(browser, "#models option", model)
    browser.find_element(By.CSS_SELECTOR, f"option[value={model}]").click()


def wait_for_replies(browser, count):
    wait_until(lambda: len(texts(browser, ".assistant:not(.running)")) == count)


def enter(browser, field, text):
    element = browser.find_element(By.ID, field)
    wait_until(element.is_displayed)
    element.send_keys(text + "\n")


def test_it_shows_the_start_and_a_worker_that_fails_and_returns(browser):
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
            server.http.headers["x-api-key"] = "sesame"
            server.text(prompt="the quick brown fox")
            wait_until(lambda: texts(browser, "#requests tr"))
            worker.kill()
        wait_for(browser, ".stage.lost", worker.address)
        wait_for(browser, "#others", f"{worker.address} is missing")
        assert texts(browser, "#state") == ["not serving"]
        wait_for(browser, "#advice", f"baton worker --listen {worker.address}")

        with Worker(*lent, port=port):
            wait_until(lambda: texts(browser, "#state") == ["serving"])
            assert not texts(browser, ".stage.lost, #advice li")
            browser.find_element(By.LINK_TEXT, "Chat").click()
            enter(browser, "question", "again")
            wait_for_replies(browser, 1)
            reply = server.post(
                "/v1/chat/completions", messages=[{"role": "user", "content": "again"}]
            )
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0


@pytest.fixture(scope="module")
def household(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    pieces = (
        "Here it is, **as it was**:\n\n",
        f"```python\n{CODE}```\n\n",
        "| a | b |\n| - | - |\n| 1 | 2 |\n",
    )
    scripted_model.write(folder / "coder.gguf", "<think>", "Let me see.", "</think>", *pieces)
    markup = (
        "<script id=v>alert(1)</script>\n\n",
        "<i id=x>& [link](javascript:alert(1)) ",
        "![picture](http://127.0.0.1:1/)",
    )
    scripted_model.write(folder / "<b id=y>.gguf", *markup)
    (folder / "endless.gguf").symlink_to(zoo("llama"))
    (folder / "broken.gguf").write_text("no model")
    (folder / "seer").mkdir()
    (folder / "seer/model.gguf").symlink_to(zoo("gemma3"))
    (folder / "seer/mmproj.gguf").symlink_to(zoo("gemma3+mmproj"))
    config = folder / "baton.toml"
    config.write_text(f"""
        [models.coder]
        chat-template-file = "{template_file("Qwen-Qwen3-0.6B")}"
        [models.endless]
        ignore-eos = true
        [models.seer]
        n-predict = 4
    """)
    with Server(
        "--config", config, "--models-dir", folder, "--no-find-models", "--temp", 0, "-t", 1
    ) as server:
        yield server


def open_chat(browser, server, screen="desk"):
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", SCREENS[screen])
    browser.get("about:blank")
    browser.execute_cdp_cmd(
        "Storage.clearDataForOrigin", {"origin": server.url, "storageTypes": "all"}
    )
    browser.get(server.url + "/chat")


def latest(server):
    return server.http.get("/v1/requests").json()["data"][0]


@pytest.mark.parametrize("screen", SCREENS)
def test_pasted_code_comes_back_rendered_and_outlasts_a_reload(browser, household, screen):
    open_chat(browser, household, screen)
    choose(browser, "coder")
    question = browser.find_element(By.ID, "question")
    question.send_keys("    Show this again:" + Keys.SHIFT + Keys.ENTER)
    browser.execute_cdp_cmd("Input.insertText", {"text": CODE})
    browser.find_element(By.ID, "send").click()
    wait_for_replies(browser, 1)
    asked = [{"role": "user", "content": "    Show this again:\n" + CODE}]
    counted = household.post("/v1/chat/completions/input_tokens", model="coder", messages=asked)
    assert latest(household)["prompt_tokens"] == counted["input_tokens"]
    for _ in "before", "after":
        wait_for_replies(browser, 1)
        assert texts(browser, ".user .body") == [asked[0]["content"]]
        assert texts(browser, ".assistant :is(strong, pre code, td)") == [
            "as it was",
            CODE,
            "1",
            "2",
        ]
        assert "Let me see." not in texts(browser, ".assistant")[0]
        assert (
            browser.execute_script("return document.documentElement.scrollWidth")
            == SCREENS[screen]["width"]
        )
        browser.refresh()
    wait_for_replies(browser, 1)
    if folder := os.environ.get("SCREENSHOTS"):
        browser.save_screenshot(f"{folder}/chat-{screen}.png")
    browser.find_element(By.CSS_SELECTOR, ".assistant summary").click()
    wait_for(browser, ".assistant", "Let me see.")

    browser.find_element(By.CSS_SELECTOR, ".code button").click()
    question = browser.find_element(By.ID, "question")
    question.send_keys(Keys.CONTROL + "v")
    assert question.get_property("value") == CODE
    if screen == "phone":
        click(browser, "header", "Chats")
    click(browser, "#sidebar", "New chat")
    assert not texts(browser, "article")
    if screen == "phone":
        click(browser, "header", "Chats")
    click(browser, "#conversations", "Show this again")
    wait_for_replies(browser, 1)


def test_a_reply_can_be_stopped_retried_and_its_question_edited(browser, household):
    open_chat(browser, household)
    choose(browser, "endless")
    enter(browser, "question", "first")
    wait_until(lambda: "".join(texts(browser, ".assistant .body")))
    click(browser, "#chat-form", "Stop")
    wait_for_replies(browser, 1)
    wait_until(lambda: latest(household)["outcome"] == "cancelled")
    assert texts(browser, ".assistant .body") != [""]

    choose(browser, "coder")
    click(browser, ".assistant", "Retry")
    wait_for(browser, ".assistant:not(.running)", "as it was")
    browser.find_element(By.CSS_SELECTOR, "#system-box summary").click()
    browser.find_element(By.ID, "system").send_keys("Be brief.")
    click(browser, ".user", "Edit")
    browser.find_element(By.CSS_SELECTOR, ".user textarea").send_keys(" and more")
    click(browser, ".user", "Send again")
    wait_for_replies(browser, 1)
    asked = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": texts(browser, ".user .body")[0]},
    ]
    counted = household.post("/v1/chat/completions/input_tokens", model="coder", messages=asked)
    assert (
        "and more" in asked[1]["content"]
        and latest(household)["prompt_tokens"] == counted["input_tokens"]
    )


def test_an_image_is_sent_and_kept(browser, household, tmp_path):
    open_chat(browser, household)
    choose(browser, "seer")
    (tmp_path / "noise.webp").write_bytes(noise(1, kind="WEBP"))
    assert browser.find_element(By.ID, "attach").is_displayed()
    browser.find_element(By.ID, "file").send_keys(str(tmp_path / "noise.webp"))
    wait_until(lambda: texts(browser, "#attached img"))
    enter(browser, "question", "what")
    wait_for_replies(browser, 1)
    asked = [{"role": "user", "content": "what"}]
    counted = household.post("/v1/chat/completions/input_tokens", model="seer", messages=asked)
    assert latest(household)["prompt_tokens"] > counted["input_tokens"]
    browser.refresh()
    wait_until(lambda: texts(browser, ".user img"))


def test_markup_from_a_model_or_a_name_stays_text(browser, household):
    open_chat(browser, household)
    wait_for(browser, "#models option", "<b id=y>")
    browser.find_element(By.TAG_NAME, "option").click()
    enter(browser, "question", "<u id=z>hello</u>")
    wait_for_replies(browser, 1)
    assert texts(browser, ".assistant .body > :last-child") == ["<i id=x>& link picture"]
    assert "<script id=v>alert(1)</script>" in texts(browser, ".assistant")[0]
    assert not texts(browser, "#v, #x, #y, #z, .body img, a[href^=javascript]")
    assert "script-src 'self'" in household.http.get("/chat").headers["content-security-policy"]
    browser.find_element(By.LINK_TEXT, "Cluster").click()
    wait_for(browser, "#model", "<b id=y>")
    assert not texts(browser, "#y")


def test_the_clusters_page_loads_models_and_says_why_one_does_not_load(browser, household):
    household.http.post("/v1/completions", json={"model": "broken", "prompt": "a"})
    household.post("/api/generate", model="coder", stream=False)
    browser.get(household.url)
    wait_for(browser, "#advice", "broken did not load")
    wait_for(browser, "#model-list", "broken.gguf")
    count = len(texts(browser, "#model-list .good"))
    click(browser, "#model-list", "Unload")
    wait_until(lambda: len(texts(browser, "#model-list .good")) == count - 1)


def test_it_fits_a_phone_and_follows_dark_mode(browser, server):
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", SCREENS["phone"])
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


def test_machines_are_invited_listed_and_removed(browser, tmp_path):
    lent, own = budgets(9, 5)
    with Cluster(tmp_path) as cluster:
        # It cannot load its model until a machine has joined.
        head = cluster.head(*own, "--allow-invite", wait=False)
        head.wait_for_log("Waiting for more workers")
        browser.get(head.url)
        wait_for(browser, "#machine-box", f"baton invite {cluster.address} --cluster-key")
        click(browser, "#machine-box", "Make one now")
        wait_for(browser, "#join-command", "baton1_")
        worker = cluster.worker("worker", *texts(browser, "#join-command")[0].split()[2:], *lent)
        wait_for(browser, "#machine-list", "connected")
        wait_for(browser, "#state", "serving")
        browser.execute_script("window.confirm = () => true")
        click(browser, "#machine-list", "Remove")
        worker.killed = True
        assert worker.process.wait(60) == 0
        wait_until(lambda: not texts(browser, "#machine-list li"))
