/* rows.h: sends the journal to the server, each row once.
 *
 * The server has every row before the byte offset "sent", and none from "doubtful" on. A row in between is
 * sent only if the server's history of its key lacks its step. No error is ever taken to mean "already
 * there": a clash of one row makes the server drop the whole batch. */
#pragma once
#include "track/delivery.h"

/* Sends the journal's new rows, and returns how many there were. */
size_t tl_rows_deliver(tl_ctx *ctx, const tl_delivery *delivery);
