// The button beside a date or a time opens the browser's picker, which writes into the text field.
"use strict";
document.addEventListener("click", (event) => {
    const button = event.target.closest(".tw-picker > button");
    if (!button) return;
    const [text, picker] = button.parentElement.querySelectorAll("input");
    picker.value = text.value.trim().replace(" ", "T");
    picker.oninput = () => {
        text.value = picker.value.replace("T", " ");
        text.dispatchEvent(new Event("input", { bubbles: true }));
    };
    picker.showPicker();
});
