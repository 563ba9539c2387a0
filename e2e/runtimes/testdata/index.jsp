<%@ page session="false" import="java.util.*" %><%!
static final Queue<byte[]> leaked = new java.util.concurrent.ConcurrentLinkedQueue<>();
%><%
// Each POST leaks 160 KiB, in pieces that G1 allocates as ordinary objects.
if (request.getMethod().equals("POST")) {
    for (int index = 0; index < 40; index++) leaked.add(new byte[4096]);
}
%>ok
