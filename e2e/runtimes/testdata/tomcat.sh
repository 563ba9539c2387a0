#!/bin/sh
# Runs Debian's Tomcat on PORT with its stock configuration, and index.jsp as its only page.
set -e
export CATALINA_HOME=/usr/share/tomcat10 CATALINA_BASE="$PWD/tomcat-$PORT"
export CATALINA_OPTS="-Xmx128m -XX:TieredStopAtLevel=1"
if [ ! -d "$CATALINA_BASE" ]; then
	mkdir -p "$CATALINA_BASE/webapps/ROOT" "$CATALINA_BASE/logs" "$CATALINA_BASE/temp"
	cp -r "$CATALINA_HOME/etc" "$CATALINA_BASE/conf"
	sed -i "s/port=\"8080\"/address=\"127.0.0.1\" port=\"$PORT\"/" "$CATALINA_BASE/conf/server.xml"
	cp index.jsp "$CATALINA_BASE/webapps/ROOT/"
fi
exec "$CATALINA_HOME/bin/catalina.sh" run
